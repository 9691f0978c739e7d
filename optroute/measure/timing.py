"""The timing protocol: warm up until timings settle, then measure."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Launch = Callable[[int], Sequence[float]]
"""Runs the work that many times, and gives the milliseconds of each run."""
Statistic = Literal["median", "mean", "p99"]

_BLOCK_MS = 10.0
MAX_BLOCK_RUNS = 200
_SETTLED_BLOCKS = 3
_SETTLED_WITHIN = 0.02
_LONGEST_WARM_UP = 5.0
_RUNS_FOR = {"p90": 30, "p95": 60, "p99": 300}


@dataclass(frozen=True)
class TimingOptions:
    statistic: Statistic = "median"
    copies: bool = False
    cuda_graph: bool = True
    under_load: bool = False
    """Whether all streams are kept busy, and a latency is that of a request."""
    warm_up: float = 0.05
    """The least warm-up, in seconds."""
    duration: float = 0.25
    """The least measuring time for each shape, in seconds."""
    min_runs: int = 5

    def enough_for(self, statistics: Iterable[str]) -> TimingOptions:
        """With as many runs as these statistics need. A high percentile of a few runs is only their maximum."""
        return replace(self, min_runs=max([self.min_runs, *(_RUNS_FOR.get(name, 1) for name in statistics)]))


@dataclass(frozen=True)
class Timing:
    milliseconds: Sequence[float]
    warm_up_seconds: float
    settled: bool
    cut_short: bool
    seconds_saved: float = 0.0
    """How much longer the full count of runs for a tail would have taken."""

    def summary(self) -> dict[str, float]:
        names = ("min", "p10", "median", "p90", "p95", "p99", "max")
        percentiles = np.percentile(self.milliseconds, [0, 10, 50, 90, 95, 99, 100]).tolist()
        return {**dict(zip(names, percentiles, strict=True)), "mean": float(np.mean(self.milliseconds))}


def time_steadily(
    launch: Launch,
    options: TimingOptions,
    give_up_above: float | None = None,
    clock: Callable[[], float] = time.monotonic,
    *,
    in_search: bool = False,
) -> Timing:
    """Time `launch`. Work that has settled above `give_up_above` milliseconds gets one block of runs only.

    A timing `in_search` only nominates finalists, so it goes without the many runs that a tail needs.
    """
    started = clock()
    latency, settled = warm_up(launch, options.warm_up, clock)
    warm = clock()
    runs = runs_per_block(latency)
    full_runs = options.enough_for([options.statistic]).min_runs
    least_runs = options.min_runs if in_search else full_runs
    milliseconds = list(launch(max(runs, min(3, least_runs))))
    cut_short = give_up_above is not None and min(milliseconds) > give_up_above
    while not cut_short:
        if len(milliseconds) < least_runs or clock() - warm < options.duration:
            milliseconds += launch(runs)
        elif not _is_falling(milliseconds):
            break
        elif clock() - started < _LONGEST_WARM_UP:  # It only seemed warm, as when clocks rise slowly or in steps.
            milliseconds, warm = [], clock()
        else:
            settled = False
            break
    seconds_saved = max(0, full_runs - len(milliseconds)) * float(np.mean(milliseconds)) / 1000
    return Timing(milliseconds, warm - started, settled, cut_short, seconds_saved)


def warm_up(launch: Launch, least_seconds: float, clock: Callable[[], float] = time.monotonic) -> tuple[float, bool]:
    """Run blocks until several in a row set no new low. Gives the latency and whether it settled."""
    started = clock()
    lowest, calm_blocks = launch(1)[0], 0
    while True:
        latency = float(np.median(launch(runs_per_block(lowest))))
        if latency < lowest * (1 - _SETTLED_WITHIN):
            lowest, calm_blocks = latency, 0
        else:
            calm_blocks += 1
        settled, elapsed = calm_blocks >= _SETTLED_BLOCKS, clock() - started
        if elapsed >= least_seconds and (settled or elapsed >= _LONGEST_WARM_UP):
            return latency, settled


def _is_falling(milliseconds: Sequence[float]) -> bool:
    """Whether the last third of the runs is faster than the first by more than they scatter."""
    if (third := len(milliseconds) // 3) < 3:
        return False
    first, last = milliseconds[:third], milliseconds[-third:]
    is_apart = np.percentile(last, 90) < np.percentile(first, 10)
    return bool(is_apart and np.median(last) < np.median(first) * (1 - _SETTLED_WITHIN))


def runs_per_block(latency: float) -> int:
    return int(np.clip(_BLOCK_MS / max(latency, 1e-6), 1, MAX_BLOCK_RUNS))
