"""What the backends that run an ONNX model share: the check, and timing over the traffic."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from optroute.backends.base import Backend, Check, Exclusive, Measurement, Request
from optroute.errors import AccuracyFailed, Crashed, InputError, OptrouteError, RouteFailed
from optroute.measure.accuracy import AccuracyGate, Tensors
from optroute.measure.metrics import non_finite
from optroute.measure.telemetry import Telemetry, joules_per_run
from optroute.measure.timing import Launch, TimingOptions, time_steadily
from optroute.space import Knob, Route
from optroute.workload import tensors
from optroute.workload.privacy import without_values
from optroute.workload.reference import Unrepeatable, require_repeatable
from optroute.workload.shapes import label
from optroute.workload.workload import Case, Model, Served, Workload

METRICS = frozenset({"latency", "throughput", "memory", "size"})
ORIGINAL = "original"
_ENERGY_BLOCK_MS = 4.0


@dataclass(frozen=True)
class Timer:
    launch: Launch
    details: dict[str, Any] = field(default_factory=dict)


class Runner(ABC):
    """A loaded artifact."""

    telemetry: Telemetry | None = None

    @abstractmethod
    def run(self, inputs: Tensors) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def timer(self, inputs: Tensors, options: TimingOptions) -> Timer:
        """Get ready to time these inputs. The timer is valid until the runner is used again."""

    @abstractmethod
    def memory(self) -> int:
        """The most bytes that its runs so far have needed."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class ModelBackend(Backend):
    workload: Workload
    gate: AccuracyGate | None
    timing: TimingOptions

    latency_in_ms = True

    @abstractmethod
    def open(self, route: Route, artifact: Path) -> Runner: ...

    def model_for(self, route: Route) -> Model:
        return self.workload.variants.get(str(route.get("variant")), self.workload.model)

    def variant_knobs(self) -> list[Knob]:
        if not self.workload.variants:
            return []
        names = [ORIGINAL, *self.workload.variants]
        return [
            Knob("variant", names, help="Which form of the model is built", prior=8, numerics=True, group="precision")
        ]

    def variant_routes(self) -> list[Route]:
        return [{"variant": name} for name in self.workload.variants]

    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        with closing(self.open(request.route, request.artifact)) as runner, _keeping_values_out():
            started = time.monotonic()
            accuracy = self._check(runner, request.check)
            check_seconds = time.monotonic() - started
            inputs = [tensors.load(served.inputs) for served in self.workload.traffic]
            with exclusive():
                shapes = list(map(partial(self._time, runner, request), self.workload.traffic, inputs))
                clocks = runner.telemetry.snapshot() if runner.telemetry else None
            metrics = {
                "latency": _over_mix(shapes, "latency"),
                "throughput": 1000 / _over_mix(shapes, "mean"),
                "memory": float(runner.memory()),
                "size": float(
                    sum(file.stat().st_size for file in request.artifact.parent.glob(f"{request.artifact.name}*"))
                ),
            }
        if "energy" in request.metrics:
            metrics["energy"] = _over_mix(shapes, "energy")
        details = {"shapes": shapes, "clocks": clocks, "warnings": _warnings(shapes, clocks)}
        return Measurement(metrics, accuracy, details, check_seconds)

    def write_own_references(self, route: Route, folder: Path) -> list[str]:
        """Make one route's outputs the reference of every case. Gives notes for the user."""
        assert self.gate and self.artifact_name
        folder.mkdir()
        notes = []
        try:
            self.build(route, folder / self.artifact_name)
            with closing(self.open(route, folder / self.artifact_name)) as runner, _keeping_values_out():
                for case in self.workload.cases:
                    outputs = _run(runner, case)
                    if any(non_finite(output).any() for output in outputs.values()):
                        raise Crashed(f"it gives NaN or infinity on {self._name_of(case)}")
                    notes += require_repeatable(self.gate, outputs, _run(runner, case))
                    tensors.save(case.reference, outputs)
        except RouteFailed as failure:
            raise InputError(f"The default route cannot be the reference: {failure}. Give --references.") from None
        return notes

    def _check(self, runner: Runner, check: Check) -> dict[str, Any] | None:
        cases = [case for case in self.workload.cases if check == "final" or case.role == check]
        compared = [case for case in cases if self.gate and case.reference.exists()]
        for case in cases:
            if case.role == "range" and case not in compared:
                _run(runner, case)
        if self.gate is None or not compared:
            return None
        checked = dict(Counter(case.role for case in compared))
        try:
            report = self.gate.judge((_run(runner, case), tensors.load(case.reference)) for case in compared)
        except AccuracyFailed as failure:
            assert failure.accuracy
            case = compared[next(f["sample"] for f in failure.accuracy["outputs"].values() if not f["passed"])]
            explained = AccuracyFailed(f"{failure}, on {self._name_of(case)}{self._if_unsteady(runner, case)}")
            explained.accuracy = {**failure.accuracy, "checked": checked}
            raise explained from None
        return {**report, "checked": checked}

    def _name_of(self, case: Case) -> str:
        if case.role == "range":
            return f"a generated sample of shape {label(case.shapes)}"
        return f"{'held-out ' * (case.role == 'held-out')}sample {self.workload.cases.index(case) + 1}"

    def _if_unsteady(self, runner: Runner, case: Case) -> str:
        assert self.gate
        try:
            require_repeatable(self.gate, _run(runner, case), _run(runner, case))
        except Unrepeatable:
            return ". Its outputs differ from run to run"
        return ""

    def _time(self, runner: Runner, request: Request, served: Served, inputs: Tensors) -> dict[str, Any]:
        timer = runner.timer(inputs, self.timing)
        # One shape rules a route out only if its share alone exceeds the limit for the mix.
        give_up_above = None if request.give_up_above is None else request.give_up_above / served.weight
        timing = time_steadily(timer.launch, self.timing, give_up_above)
        summary = timing.summary()
        shape = {
            "label": served.label,
            "weight": served.weight,
            "latency": summary[self.timing.statistic],
            **summary,
            "runs": len(timing.milliseconds),
            "warm_up_seconds": timing.warm_up_seconds,
            "settled": timing.settled,
            "cut_short": timing.cut_short,
            **timer.details,
        }
        if "energy" in request.metrics and runner.telemetry:
            runs = int(np.clip(_ENERGY_BLOCK_MS / summary["median"], 1, 200))
            shape["energy"] = joules_per_run(lambda: len(timer.launch(runs)), runner.telemetry.joules)
        for part in ("copy", "enqueue"):
            if f"{part}_ms" in shape:
                outside = shape["copy_ms"] if part == "copy" and not self.timing.copies else 0
                shape[f"{part}_share"] = min(1.0, shape[f"{part}_ms"] / (summary["median"] + outside))
        return shape


def _run(runner: Runner, case: Case) -> dict[str, np.ndarray]:
    return runner.run(tensors.load(case.inputs))


@contextmanager
def _keeping_values_out() -> Iterator[None]:
    """A runtime's own errors would go to the store as they are."""
    try:
        yield
    except (OptrouteError, MemoryError, OSError):
        raise
    except Exception as error:
        raise Crashed(f"{type(error).__name__}: {without_values(error)}") from None


def _over_mix(shapes: list[dict[str, Any]], figure: str) -> float:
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
    if clocks and clocks["throttled_by"]:
        warnings.append(f"The GPU was throttled while timing, by {' and '.join(clocks['throttled_by'])}.")
    return warnings
