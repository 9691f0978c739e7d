"""Timing a model alone on its device, at each shape of the traffic."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from optroute.backends.model import Runner
from optroute.evaluation.base import Evaluation, Measurement, Request
from optroute.measure.energy import joules_per_run
from optroute.measure.stats import mixture_quantile
from optroute.measure.timing import Timing, TimingOptions, time_steadily
from optroute.objective import QUANTILES, STATISTICS
from optroute.workers.device import Exclusive
from optroute.workload import tensors
from optroute.workload.types import Served

_ENERGY_BLOCK_MS = 4.0
_TRIES_FOR_IDLE_DEVICE = 5
_SECONDS_BETWEEN_TRIES = 0.05


@dataclass(frozen=True)
class TimingAlone(Evaluation):
    traffic: Sequence[Served]
    options: TimingOptions

    metrics = frozenset({"latency", "throughput", "energy", *STATISTICS})
    always: ClassVar[frozenset[str]] = frozenset()
    """The statistics that it gives even if the objective does not name them."""

    def evaluate(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        with _exclusive_once_idle(runner, exclusive) as is_busy:
            shapes, rates = self.time_shapes(runner, request)
            clocks = runner.telemetry.snapshot() if runner.telemetry else None
        metrics = {"latency": self._latency(shapes), **rates}
        wanted = request.metrics & {"energy", *STATISTICS} | self.always
        metrics |= {name: _over_mix(shapes, name) for name in sorted(wanted)}
        seconds_saved = sum(shape.pop("seconds_saved") for shape in shapes)
        for shape in shapes:
            del shape["milliseconds"]
            shape["gpu_was_busy"] = is_busy
        details = {"shapes": shapes, "clocks": clocks, "warnings": _warnings(shapes, clocks)}
        return Measurement(metrics, details=details, seconds_saved=seconds_saved)

    def time_shapes(self, runner: Runner, request: Request) -> tuple[list[dict[str, Any]], dict[str, float]]:
        """The record's entry for each shape, and the rates of the whole mix."""
        shapes = [self._time_alone(runner, request, served) for served in self.traffic]
        return shapes, {"throughput": 1000 / _over_mix(shapes, "mean")}

    def entry_for(self, served: Served, timing: Timing) -> dict[str, Any]:
        summary = timing.summary()
        return {
            "label": served.label,
            "weight": served.weight,
            "latency": summary[self.options.statistic],
            **summary,
            "milliseconds": timing.milliseconds,
            "runs": len(timing.milliseconds),
            "warm_up_seconds": timing.warm_up_seconds,
            "settled": timing.settled,
            "cut_short": timing.cut_short,
            "seconds_saved": timing.seconds_saved,
        }

    def _time_alone(self, runner: Runner, request: Request, served: Served) -> dict[str, Any]:
        timer = runner.timer(tensors.load(served.inputs), self.options)
        factor = request.shape_factors.get(served.label, 1 / served.weight)
        give_up_above = None if request.give_up_above is None else factor * request.give_up_above
        options = self.options.enough_for(request.metrics)
        timing = time_steadily(timer.launch, options, give_up_above, in_search=request.in_search)
        shape = {**self.entry_for(served, timing), **timer.details}
        if "energy" in request.metrics and runner.telemetry:
            runs = int(np.clip(_ENERGY_BLOCK_MS / shape["median"], 1, 200))
            shape["energy"] = joules_per_run(lambda: len(timer.launch(runs)), runner.telemetry.joules)
        for part in ("copy", "enqueue"):
            if f"{part}_ms" in shape:
                outside = shape["copy_ms"] if part == "copy" and not self.options.copies else 0
                shape[f"{part}_share"] = min(1.0, shape[f"{part}_ms"] / (shape["median"] + outside))
        return shape

    def _latency(self, shapes: list[dict[str, Any]]) -> float:
        """The mixture's median would ignore every shape but the one in the middle, so medians are averaged."""
        statistic = self.options.statistic
        return _weighted_mean(shapes, statistic) if statistic == "median" else _over_mix(shapes, statistic)


@contextmanager
def _exclusive_once_idle(runner: Runner, exclusive: Exclusive) -> Iterator[bool]:
    """Gives whether the device is busy even so. Builds go on between tries, as a paused one's kernel may never end."""
    for tries_left in reversed(range(_TRIES_FOR_IDLE_DEVICE)):
        with exclusive():
            is_busy = runner.is_device_busy()
            if not is_busy or not tries_left:
                yield is_busy
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _over_mix(shapes: list[dict[str, Any]], figure: str) -> float:
    if figure not in QUANTILES:
        return _weighted_mean(shapes, figure)
    runs, weights = ([shape[key] for shape in shapes] for key in ("milliseconds", "weight"))
    return mixture_quantile(runs, weights, QUANTILES[figure])


def _weighted_mean(shapes: list[dict[str, Any]], figure: str) -> float:
    return sum(shape["weight"] * shape[figure] for shape in shapes)


def _warnings(shapes: list[dict[str, Any]], clocks: dict[str, Any] | None) -> list[str]:
    warnings = []
    for shape in shapes:
        at = f"At {shape['label']},"
        if (share := shape.get("copy_share", 0)) > 0.5:
            warnings.append(f"{at} copies take {share:.0%} of a request, so the engine is not the bottleneck.")
        if (share := shape.get("enqueue_share", 0)) > 0.8:
            warnings.append(f"{at} enqueueing takes {share:.0%} of the latency, so the engine is not the bottleneck.")
        if not shape["settled"]:
            warnings.append(f"{at} timings had not settled when warm-up ended.")
    if any(shape["gpu_was_busy"] for shape in shapes):
        warnings.append("Another process was using the GPU while timing. Stop it, and run `optroute verify DIR`.")
    if clocks and clocks["throttled_by"]:
        warnings.append(f"The GPU was throttled while timing, by {' and '.join(clocks['throttled_by'])}.")
    return warnings
