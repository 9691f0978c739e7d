"""What the backends that run an ONNX model share: their families of knobs, and the contract of a runner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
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
from optroute.hardware.gpu import Telemetry
from optroute.measure.timing import Launch, TimingOptions
from optroute.space import Route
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

    def time_layers(self, inputs: Tensors) -> Sequence[Layer]:
        """One typical run by layer, if the runtime has a profiler. The runner is of no further use."""
        return ()

    @abstractmethod
    def memory(self) -> int:
        """The most bytes that its runs so far have needed."""

    @abstractmethod
    def close(self) -> None: ...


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
    def declare(cls, families: Sequence[KnobFamily], selection: Selection) -> Description:
        return selection.describe(families, cls.new_config())

    @property
    def run_time_knobs(self) -> Set[str]:
        return {name for family in self.families for name in family.run_time_knobs}

    @contextmanager
    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> Iterator[Runner]:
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
        return details

    def _in_rewrite_order(self) -> list[KnobFamily]:
        return sorted(self.families, key=lambda family: family.rewrite_order)
