"""The contract between the study loop and a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from optroute.backends.guide import Guide
from optroute.space import Route, Space

Exclusive = Callable[[], AbstractContextManager[object]]
"""Inside this context, nothing else of the study runs on the device."""
Check = Literal["none", "search", "final"]


@dataclass(frozen=True)
class Description:
    """What a backend finds on one device."""

    space: Space
    identity: dict[str, str] = field(default_factory=dict)
    """What must stay the same for timings to be comparable, by names that a user can read."""
    environment: dict[str, Any] = field(default_factory=dict)
    first: tuple[Route, ...] = ()
    """Routes that are worth trying before any other."""
    guesses: tuple[Route, ...] = ()
    """Routes that have helped other models. They come next, except in trtexec's sweeps."""
    cheap: tuple[Route, ...] = ()
    """Routes that the default's caches make quick to build. They come next, even where no other would fit."""
    metrics: frozenset[str] | None = None
    """The metrics that it can measure, where that is known before a run."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Notes that the record keeps too."""
    absent: tuple[str, ...] = ()
    """The names of knobs that a model may lack. Excluding one is then no mistake."""


@dataclass(frozen=True)
class Built:
    fingerprint: str | None = None
    """Equal for two builds only if they must run alike."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    route: Route
    artifact: Path
    check: Check = "search"
    metrics: frozenset[str] = frozenset()
    """The metrics that the objective names. Costly ones are measured only if they are here."""
    give_up_above: float | None = None
    """A latency beyond which a rough timing will do."""
    details: dict[str, Any] = field(default_factory=dict)
    """Those that the artifact's build gave."""
    in_search: bool = False
    """Whether the timing only nominates finalists, and so may take fewer runs."""
    shape_factors: dict[str, float] = field(default_factory=dict)
    """The default's latency at each shape, by label, over its latency for the whole mix."""


@dataclass(frozen=True)
class Measurement:
    metrics: dict[str, float] = field(default_factory=dict)
    accuracy: dict[str, Any] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """For the record. Its `warnings` are shown to the user."""
    check_seconds: float = 0.0
    """How much of the job the accuracy check took, which later timings do not repeat."""
    seconds_saved: float = 0.0
    """How much longer it would have taken outside the search."""


class Backend(ABC):
    """A backend is pickled and sent to a worker for each call but `deliver`."""

    name: ClassVar[str]
    latency_in_ms: ClassVar[bool] = False
    keeps_builders: ClassVar[bool] = False
    """Whether a worker may build one trial after another, because its first build takes much longer than the rest."""
    has_profiler: ClassVar[bool] = False
    artifact_name: str | None
    """The file that a build makes, or None where nothing is built."""

    @property
    def initial_concurrency(self) -> int | None:
        """The most builds to start at once before throughput has been measured. None leaves it to the cores."""
        return None

    @classmethod  # noqa: B027 (optional)
    def warm_up(cls, building: bool) -> None:
        """The slow start-up that a worker can do before it knows its job."""

    def warm_up_for(self, role: str) -> Callable[[], None]:
        """`warm_up` as a call that travels without the backend."""
        return partial(type(self).warm_up, role == "build")

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        """Write `artifact` in its empty folder, or raise `BuildFailed`. Without `caches`, build cold."""

    @abstractmethod
    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        """Check the artifact, raising `AccuracyFailed`, and time it inside `exclusive()`."""

    def profile(self, request: Request, exclusive: Exclusive) -> dict[str, Any]:
        """With `has_profiler`, where the artifact's time goes, as the record's `LayerProfile`."""
        raise NotImplementedError

    def is_outdated(self, folder: Path, details: dict[str, Any]) -> bool:
        """Whether an earlier release left a flaw in the build in `folder`. Like `deliver`, it runs in the parent."""
        return False

    def guide(self) -> Guide | None:
        """What proposes routes beside the sampler. Like `deliver`, it runs in the parent."""
        return None

    def deliver(self, route: Route, details: dict[str, Any], folder: Path) -> dict[str, Any]:
        """What a user needs to deploy a build that has these details. It may add files to `folder`."""
        return details
