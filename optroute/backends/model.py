"""What the backends that run an ONNX model share: their families of knobs, and the contract of a runner."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.backends.base import Backend, Description
from optroute.backends.family import BuildContext, KnobFamily
from optroute.backends.guide import Guide, combined
from optroute.backends.layers import Layer
from optroute.backends.selection import Selection
from optroute.backends.serving import streams_of
from optroute.errors import OutOfMemory
from optroute.hardware.gpu import Telemetry
from optroute.measure.load import Burst, Load
from optroute.measure.timing import Launch, TimingOptions
from optroute.space import Route
from optroute.workers.blame import lacks_memory
from optroute.workload.privacy import keeping_values_out
from optroute.workload.types import Model, Workload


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
    """A loaded artifact, which is one stream of runs."""

    telemetry: Telemetry | None = None
    others: Sequence[Runner] = ()
    """The streams that were added to it. They close with it."""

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
    def another(self) -> Runner:
        """A further stream of the same artifact."""

    def add_streams(self, total: int, exercise: Callable[[Runner], object] = lambda _: None) -> None:
        """`exercise` runs each new one, so that it takes its memory before the next is added."""
        while (fitting := 1 + len(self.others)) < total:
            try:
                self.others = [*self.others, self.another()]
                exercise(self.others[-1])
            except Exception as error:  # ONNX Runtime's exceptions share no base.
                if not lacks_memory(error):
                    raise
                cure = "Give --streams fewer, or --batches smaller sizes"
                raise OutOfMemory(f"memory holds only {fitting} of the {total} streams. {cure}") from error

    def side_by_side(self, inputs: Sequence[Tensors]) -> Load:
        """Get ready to run every stream on its own inputs. Here each has a thread that calls it."""

        def call(stream: Runner, own: Tensors, runs: int) -> tuple[list[float], Tensors]:
            stream.enter_thread()
            times = [time.perf_counter()]
            for _ in range(runs):
                outputs = stream.run(own)
                times.append(time.perf_counter())
            return times, outputs

        def burst(runs: int) -> Burst:
            with ThreadPoolExecutor(len(inputs)) as callers:
                times, outputs = zip(*callers.map(call, (self, *self.others), inputs, repeat(runs)), strict=True)
            return Burst((1000 * np.diff(times)).ravel().tolist(), float(np.ptp(times)), outputs)

        return burst

    def time_layers(self, inputs: Tensors) -> Sequence[Layer]:
        """One typical run by layer, if the runtime has a profiler. The runner is of no further use."""
        return ()

    @abstractmethod
    def memory(self) -> int:
        """The most bytes that its runs so far have needed, on all streams."""

    @abstractmethod
    def release(self) -> None:
        """Free what this one stream holds."""

    def close(self) -> None:
        for stream in (*self.others, self):
            stream.release()


@dataclass(frozen=True)
class ModelBackend(Backend):
    workload: Workload
    families: tuple[KnobFamily, ...]
    selection: Selection
    cuda_graph: bool = False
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
    def may_capture(cls, workload: Workload) -> bool:
        """Whether it is safe to leave CUDA graphs on for this model."""
        return True

    @classmethod
    @abstractmethod
    def new_config(cls) -> Any:
        """What families read defaults from, and apply a route to."""

    @classmethod
    @abstractmethod
    def load(cls, artifact: Path, details: Mapping[str, Any], cuda_graph: bool, plugins: Sequence[Path]) -> Runner:
        """By the details of its build, with no study at hand. `plugins` take the place of the paths in those."""

    @classmethod
    def for_streams(cls, details: Mapping[str, Any], streams: int) -> Mapping[str, Any]:
        """The details of a build as each of so many streams loads it."""
        return details

    @classmethod
    def declare(cls, families: Sequence[KnobFamily], selection: Selection) -> Description:
        return selection.describe(families, cls.new_config())

    @property
    def run_time_knobs(self) -> Set[str]:
        return {name for family in self.families for name in family.run_time_knobs}

    @contextmanager
    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> Iterator[Runner]:
        details = self.for_streams(details, streams_of(route))
        with closing(self.load(artifact, details, self.cuda_graph, self.plugins)) as runner, keeping_values_out():
            yield runner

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
        return dict(self.for_streams(details, streams_of(route)))

    def _in_rewrite_order(self) -> list[KnobFamily]:
        return sorted(self.families, key=lambda family: family.rewrite_order)
