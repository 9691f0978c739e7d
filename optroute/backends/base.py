"""The contract with a compiler: it builds an artifact, and opens it as a runner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from optroute.backends.guide import Guide
from optroute.space import Route, Space
from optroute.workers.device import Exclusive


@dataclass(frozen=True)
class Description:
    """What a backend finds on one device."""

    space: Space
    identity: dict[str, str] = field(default_factory=dict)
    """What must stay the same for timings to be comparable, by names that a user can read."""
    environment: dict[str, Any] = field(default_factory=dict)
    base: Route = field(default_factory=dict)
    """Changes that are so likely to win that the guides' first routes have them too."""
    first: tuple[Route, ...] = ()
    """Routes that are worth trying before any other."""
    guesses: tuple[Route, ...] = ()
    """Routes that have helped other models. They come next, except in trtexec's sweeps."""
    cheap: tuple[Route, ...] = ()
    """Routes that the default's caches make quick to build. They come next, even where no other would fit."""
    counts_energy: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Notes that the record keeps too."""
    absent: tuple[str, ...] = ()
    """The names of knobs that a model may lack. Excluding one is then no mistake."""


@dataclass(frozen=True)
class Built:
    fingerprint: str | None = None
    """A hash that is equal for two builds only if they must run alike."""
    details: dict[str, Any] = field(default_factory=dict)


class SelfTimed(ABC):
    """A runner that checks and times itself, as a user's command or function does."""

    def check(self) -> None:  # noqa: B027 (optional)
        """Raise `AccuracyFailed` if the results are wrong."""

    @abstractmethod
    def run(self, wanted: Set[str], exclusive: Exclusive) -> dict[str, float]:
        """Run inside `exclusive()` and give the metrics. Costly ones are measured only if they are wanted."""


class Backend(ABC):
    """A backend is pickled and sent to a worker for each call but `deliver`."""

    name: ClassVar[str]
    latency_in_ms: ClassVar[bool] = False
    keeps_builders: ClassVar[bool] = False
    """Whether a worker may build one trial after another, because its first build takes much longer than the rest."""
    artifact_name: str | None
    """The file that a build makes, or None where nothing is built."""

    @property
    def initial_concurrency(self) -> int | None:
        """The most builds to start at once before throughput has been measured. None leaves it to the cores."""
        return None

    @property
    def run_time_knobs(self) -> Set[str]:
        """The knobs that no build reads. Routes that differ only in these share an artifact."""
        return frozenset()

    @classmethod  # noqa: B027 (optional)
    def warm_up(cls, building: bool) -> None:
        """The slow start-up that a worker can do before it knows its job."""

    def warm_up_for(self, kind: str) -> Callable[[], None]:
        """`warm_up` as a call that travels without the backend."""
        return partial(type(self).warm_up, kind == "build")

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        """Write `artifact` in its empty folder, or raise `BuildFailed`. Without `caches`, build cold."""

    @abstractmethod
    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> AbstractContextManager[Any]:
        """Gives the runner that evaluations work with: a model's `Runner`, or else a `SelfTimed`."""

    def is_outdated(self, folder: Path, details: dict[str, Any]) -> bool:
        """Whether an earlier release left a flaw in the build in `folder`. Like `deliver`, it runs in the parent."""
        return False

    def guide(self) -> Guide | None:
        """What proposes routes beside the sampler. Like `deliver`, it runs in the parent."""
        return None

    def deliver(self, route: Route, details: dict[str, Any], folder: Path) -> dict[str, Any]:
        """What a user needs to deploy a build that has these details. It may add files to `folder`."""
        return details
