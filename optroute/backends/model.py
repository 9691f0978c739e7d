"""What the backends that run an ONNX model share: families of knobs, the check, and timing over the traffic."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np

from optroute.accuracy.gate import AccuracyGate, Tensors, accuracy_text, share_of_threshold
from optroute.backends.base import Backend, Description, Exclusive, Measurement, Request
from optroute.backends.family import BuildContext, KnobFamily
from optroute.backends.guide import Guide, combined
from optroute.backends.layers import Layer, layer_profile
from optroute.backends.selection import Selection
from optroute.errors import AccuracyFailed, InputError, RouteFailed
from optroute.evaluation.samples import check_cases, save_as_references
from optroute.hardware.gpu import Telemetry
from optroute.measure.energy import joules_per_run
from optroute.measure.stats import mixture_quantile
from optroute.measure.timing import Launch, TimingOptions, time_steadily
from optroute.objective import QUANTILES, STATISTICS
from optroute.space import Route
from optroute.workload import tensors
from optroute.workload.model.attention import count_attention
from optroute.workload.privacy import keeping_values_out
from optroute.workload.types import Model, Served, Workload

METRICS = frozenset({"latency", "throughput", "memory", "size", *STATISTICS})
_ENERGY_BLOCK_MS = 4.0
_TRIES_FOR_IDLE_DEVICE = 5
_SECONDS_BETWEEN_TRIES = 0.05


@dataclass(frozen=True)
class Probe:
    version: str | None
    gpu: str | None
    obstacle: str | None
    """Why the backend cannot run here and how to mend that, or None if it can."""
    builds: bool = False
    """Whether it can build here, which is all that a dry run needs."""


@dataclass(frozen=True)
class Timer:
    launch: Launch
    details: dict[str, Any] = field(default_factory=dict)


class Runner(ABC):
    """A loaded artifact."""

    telemetry: Telemetry | None = None

    def enter_thread(self) -> None:  # noqa: B027 (optional)
        """Get ready for calls from this thread, which may not be the one that loaded it."""

    def is_device_busy(self) -> bool:
        """Whether another process's work holds the device now."""
        return False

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
    families: tuple[KnobFamily, ...]
    selection: Selection
    plugins: tuple[Path, ...] = ()

    title: ClassVar[str]
    """Its name in a sentence."""
    on_gpu: ClassVar[bool] = False
    latency_in_ms = True

    @classmethod
    def probe(cls) -> Probe:
        """Whether it can run on this worker's GPU. A backend for the CPU is not asked."""
        return Probe(None, None, None)

    @classmethod
    def timing_for(cls, workload: Workload, asked: TimingOptions) -> TimingOptions:
        """The options less what this backend cannot do for the model."""
        return asked

    @classmethod
    @abstractmethod
    def new_config(cls) -> Any:
        """What families read defaults from, and apply a route to."""

    @classmethod
    @abstractmethod
    def load(cls, artifact: Path, details: Mapping[str, Any], cuda_graph: bool, plugins: Sequence[Path]) -> Runner:
        """By the details of its build, with no study at hand. `plugins` take the place of the paths in those."""

    @classmethod
    def declare(cls, families: Sequence[KnobFamily], selection: Selection) -> Description:
        return selection.describe(families, cls.new_config())

    @contextmanager
    def rewritten(self, route: Route, folder: Path) -> Iterator[Model]:
        """The model to build. Its files lie in the build's `folder`, which is removed even if the worker is killed."""
        with TemporaryDirectory(dir=folder) as scratch:
            model = self.workload.model
            for family in self._in_rewrite_order():
                model = family.rewrite(model, route, Path(scratch))
            yield model

    def configure(self, build: BuildContext, route: Route, **details: Any) -> dict[str, Any]:
        """Have every family apply the route. Gives `details` with theirs added."""
        for family in self.families:
            for key, value in family.configure(build, route).items():
                details[key] = [*details.get(key, ()), *value] if isinstance(value, list) else value
        return details

    def refusal(self, model: Model) -> str | None:
        """Why no route could build this model, with the cure. It runs in a worker, after `describe`."""
        return None

    def guide(self) -> Guide | None:
        return combined(filter(None, (family.guide() for family in self.families)))

    def deliver(self, route: Route, details: dict[str, Any], folder: Path) -> dict[str, Any]:
        model = self.workload.model
        for family in self._in_rewrite_order():
            model, keys = family.deliver(model, route, folder)
            details = {**details, **keys}
        return details

    def open(self, request: Request) -> Runner:
        return self.load(request.artifact, request.details, self.timing.cuda_graph, self.plugins)

    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        with closing(self.open(request)) as runner:
            return self.measure_loaded(runner, request, exclusive)

    def measure_loaded(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        with keeping_values_out():
            memory = self._memory(runner, request)
            started = time.monotonic()
            accuracy = self._check(runner, request, exclusive)
            check_seconds = time.monotonic() - started
            shapes, clocks = self._time_traffic(runner, request, exclusive)
        files = request.artifact.parent.glob(f"{request.artifact.name}*")
        metrics = {
            "latency": self._latency(shapes),
            "throughput": 1000 / _over_mix(shapes, "mean"),
            "memory": float(memory),
            "size": float(sum(file.stat().st_size for file in files)),
        }
        metrics |= {name: _over_mix(shapes, name) for name in sorted(request.metrics & {"energy", *STATISTICS})}
        seconds_saved = sum(shape.pop("seconds_saved") for shape in shapes)
        for shape in shapes:
            del shape["milliseconds"]
        details = {"shapes": shapes, "clocks": clocks, "warnings": _warnings(shapes, clocks)}
        return Measurement(metrics, accuracy, details, check_seconds, seconds_saved)

    def profile(self, request: Request, exclusive: Exclusive) -> dict[str, Any]:
        """At the heaviest shape of the traffic."""
        with keeping_values_out(), exclusive():
            layers = self.time_layers(request, tensors.load(self.workload.traffic[0].inputs))
        return layer_profile(layers, count_attention(self.workload.model))

    def time_layers(self, request: Request, inputs: Tensors) -> Sequence[Layer]:
        """With `has_profiler`, one typical run of the artifact."""
        raise NotImplementedError

    def write_own_references(self, route: Route, folder: Path) -> list[str]:
        """Make one route's outputs the reference of every case. Gives notes for the user."""
        assert self.gate and self.artifact_name
        folder.mkdir()
        artifact = folder / self.artifact_name
        try:
            request = Request(route, artifact, details=self.build(route, artifact).details)
            with closing(self.open(request)) as runner, keeping_values_out():
                return save_as_references(runner.run, self.workload.cases, self.gate)
        except RouteFailed as failure:
            raise InputError(f"The default route cannot be the reference: {failure}. Give --references.") from None

    def _in_rewrite_order(self) -> list[KnobFamily]:
        return sorted(self.families, key=lambda family: family.rewrite_order)

    def _memory(self, runner: Runner, request: Request) -> int:
        """It comes before the check, whose samples differ between search and confirmation, and whose memory stays."""
        workload = self.workload
        files = [served.inputs for served in workload.traffic]
        if "memory" in request.metrics:  # A limit must hold for the whole range.
            files += [case.inputs for case in workload.cases if case.shapes == workload.largest][:1]
        for inputs in map(tensors.load, files):
            runner.run(inputs)  # ONNX Runtime plans its memory from the first run.
            runner.run(inputs)
        return runner.memory()

    def _latency(self, shapes: list[dict[str, Any]]) -> float:
        """The mixture's median would ignore every shape but the one in the middle, so medians are averaged."""
        statistic = self.timing.statistic
        return _weighted_mean(shapes, statistic) if statistic == "median" else _over_mix(shapes, statistic)

    def _check(self, runner: Runner, request: Request, exclusive: Exclusive) -> dict[str, Any] | None:
        """A route that trades accuracy for speed is timed even if it fails, to show what a looser threshold buys."""
        margins = (family.margin(request.route) for family in self.families if request.check == "search")
        margin = min(filter(None, margins), default=None)
        try:
            report = check_cases(runner.run, self.workload.cases, self.gate, request.check)
            if report and margin:
                _require_margin(report, margin)
        except AccuracyFailed as failure:
            if margin and failure.accuracy and math.isfinite(share_of_threshold(failure.accuracy)):
                failure.accuracy["latency"] = self._latency(self._time_traffic(runner, request, exclusive)[0])
            raise
        return report

    def _time_traffic(
        self, runner: Runner, request: Request, exclusive: Exclusive
    ) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
        """Each shape's timing, and the GPU's clocks."""
        inputs = [tensors.load(served.inputs) for served in self.workload.traffic]
        with _exclusive_once_idle(runner, exclusive) as is_busy:
            shapes = list(map(partial(self._time, runner, request), self.workload.traffic, inputs))
            clocks = runner.telemetry.snapshot() if runner.telemetry else None
        return [{**shape, "gpu_was_busy": is_busy} for shape in shapes], clocks

    def _time(self, runner: Runner, request: Request, served: Served, inputs: Tensors) -> dict[str, Any]:
        timer = runner.timer(inputs, self.timing)
        factor = request.shape_factors.get(served.label, 1 / served.weight)
        give_up_above = None if request.give_up_above is None else factor * request.give_up_above
        options = self.timing.enough_for(request.metrics)
        timing = time_steadily(timer.launch, options, give_up_above, in_search=request.in_search)
        summary = timing.summary()
        shape = {
            "label": served.label,
            "weight": served.weight,
            "latency": summary[self.timing.statistic],
            **summary,
            "milliseconds": timing.milliseconds,
            "runs": len(timing.milliseconds),
            "warm_up_seconds": timing.warm_up_seconds,
            "settled": timing.settled,
            "cut_short": timing.cut_short,
            "seconds_saved": timing.seconds_saved,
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


def _require_margin(report: dict[str, Any], margin: float) -> None:
    if share_of_threshold(report) > margin:
        failure = AccuracyFailed(
            f"over {margin:.0%} of the threshold, so the next sample could fail: {accuracy_text(report)}"
        )
        failure.accuracy = {**report, "passed": False}
        raise failure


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
