"""Timing a model at the route's batch size, with all its streams kept busy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from optroute.backends.model import Runner
from optroute.backends.serving import batch_of, streams_of
from optroute.evaluation.base import Request
from optroute.evaluation.timing import TimingAlone
from optroute.measure.energy import joules_per_run
from optroute.measure.load import time_under_load, with_waits
from optroute.measure.timing import Timing, runs_per_block
from optroute.objective import ITEMS, STATISTICS
from optroute.workload.batches import inputs_for, rows_of
from optroute.workload.types import Served


class TimingUnderLoad(TimingAlone):
    """Each shape has the device to itself in turn, and the mix is worked out from those rates."""

    metrics = frozenset({ITEMS, "latency", "energy", *STATISTICS})
    always = frozenset({"p99"})

    def time_shapes(self, runner: Runner, request: Request) -> tuple[list[dict[str, Any]], dict[str, float]]:
        batch, timed = batch_of(request.route) or 1, [self._time(runner, request, each) for each in self.traffic]
        requests_a_second = batch / sum(
            served.weight / rate for served, (_, rate, _) in zip(self.traffic, timed, strict=True)
        )
        shapes = []
        for served, (timing, _, details) in zip(self.traffic, timed, strict=True):
            # Only requests of one shape can be joined, so a rare shape's batch fills slowly.
            fill_ms = 1000 * (batch - 1) / (served.weight * requests_a_second)
            of_requests = replace(timing, milliseconds=with_waits(timing.milliseconds, batch, fill_ms))
            figures = {"runs": len(timing.milliseconds), "fill_ms": fill_ms}
            shapes.append({**self.entry_for(served, of_requests), **details, **figures})
        return shapes, {ITEMS: requests_a_second * sum(served.weight * rows_of(served) for served in self.traffic)}

    def _time(self, runner: Runner, request: Request, served: Served) -> tuple[Timing, float, dict[str, Any]]:
        inputs, streams = inputs_for(served, batch_of(request.route)), streams_of(request.route)
        details, batch = dict(runner.timer(inputs, self.options).details), batch_of(request.route) or 1
        load = runner.side_by_side([inputs] * streams)
        options = self.options.enough_for([*request.metrics, self.options.statistic])
        timing, rate = time_under_load(load, options, streams, batch, request.in_search)
        if "enqueue_ms" in details:
            details["enqueue_share"] = min(1.0, details["enqueue_ms"] * rate / 1000)
        if "energy" in request.metrics and runner.telemetry:
            runs = runs_per_block(1000 * streams / rate)
            details["energy"] = joules_per_run(lambda: batch * len(load(runs).milliseconds), runner.telemetry.joules)
        return timing, rate, details
