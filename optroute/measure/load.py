"""Timing streams that are all kept busy, and what a request waits for under that load."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from optroute.measure.timing import MAX_BLOCK_RUNS, Timing, TimingOptions, warm_up

_MOST_PLACES = 16
"""So many places in a batch stand for all of them."""


@dataclass(frozen=True)
class Burst:
    """Every stream has run its batch a number of times, back to back."""

    milliseconds: Sequence[float]
    """Of each run on each stream."""
    seconds: float
    """From the first start to the last end."""
    outputs: Sequence[Mapping[str, np.ndarray]]
    """Of each stream's last run."""


Load = Callable[[int], Burst]
"""Takes the number of runs for each stream."""


def time_under_load(
    load: Load, options: TimingOptions, streams: int, batch: int, in_search: bool
) -> tuple[Timing, float]:
    """The time of each run, and the runs a second over all streams.

    A batch's requests share one run, so a tail needs `min_runs` runs. A timing `in_search` only nominates finalists,
    and makes do with so many requests.
    """
    started = time.monotonic()
    latency, settled = warm_up(lambda runs: load(runs).milliseconds, options.warm_up)
    warm_up_seconds, least_runs = time.monotonic() - started, options.min_runs / (batch if in_search else 1)
    # The streams wait for each other at the end of a burst, so there are as few of those as may be.
    runs = min(MAX_BLOCK_RUNS, math.ceil(max(1000 * options.duration / max(latency, 1e-6), least_runs / streams)))
    milliseconds: list[float] = []
    seconds = 0.0
    while len(milliseconds) < least_runs or seconds + runs * latency / 2000 < options.duration or not milliseconds:
        burst = load(runs)
        milliseconds += burst.milliseconds
        seconds += burst.seconds
    rate = len(milliseconds) / seconds
    seconds_saved = max(0, options.min_runs - len(milliseconds)) / rate
    return Timing(milliseconds, warm_up_seconds, settled, False, seconds_saved), rate


def with_waits(milliseconds: Sequence[float], batch: int, fill_ms: float) -> list[float]:
    """Each request's latency. They arrive evenly, so a batch's first waits for `fill_ms` and its last not at all."""
    return np.add.outer(milliseconds, np.linspace(0, fill_ms, min(batch, _MOST_PLACES))).ravel().tolist()
