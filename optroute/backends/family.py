"""The contract between a model backend and a family of knobs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from optroute.space import Knob, Route
from optroute.space.space import Combination
from optroute.workload.types import Model, Workload

if TYPE_CHECKING:
    from optroute.accuracy.gate import AccuracyGate
    from optroute.backends.guide import Guide
    from optroute.backends.selection import Selection


@dataclass(frozen=True)
class Declaration:
    """What a family adds to a study. The fields from `first` on are those of `Description`."""

    knobs: Sequence[Knob] = ()
    """Searched as they are."""
    optional: Sequence[Knob] = ()
    """Searched unless the user's `Selection` leaves them out."""
    unsafe: Set[str] = frozenset()
    """The optional knobs that stay out unless they are asked for."""
    listed: Set[str] = frozenset()
    """The optional knobs that the user has listed, in the place of those of every family."""
    prior_of_others: float = 1.0
    """Scales the priors of the other families' optional knobs."""
    forbid: Sequence[Combination] = ()
    base: Route = field(default_factory=dict)
    """Changes that are so likely to win that the other families' first routes and guesses are tried on them too."""
    first: Sequence[Route] = ()
    guesses: Sequence[Route] = ()
    cheap: Sequence[Route] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    absent: Sequence[str] = ()
    environment: dict[str, Any] = field(default_factory=dict)


@dataclass
class BuildContext:
    """One build, just before it starts."""

    workload: Workload
    config: Any
    """TensorRT's `IBuilderConfig`, or ONNX Runtime's `SessionOptions`."""
    network: Any = None
    """On TensorRT, the parsed model as a `Network`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """On ONNX Runtime, further keyword arguments for the `InferenceSession` that writes the artifact."""
    until_built: ExitStack = field(default_factory=ExitStack)
    """On TensorRT, what is entered here lasts until the builder has returned. Its exit may raise `BuildFailed`."""
    may_use_cache: bool = True
    """On TensorRT, a family turns this off where a timing cache would keep its knobs from being read."""


class KnobFamily(ABC):
    """Knobs of one kind, and all that follows from them. It is pickled with its backend, so it holds no handles.

    A resumed study keeps its own space, so a route may lack any of the family's knobs.
    """

    backends: ClassVar[tuple[str, ...]]
    """The names of those that it works on."""
    rewrite_order: ClassVar[int] = 0
    """The family's place among those that rewrite the model. Lower goes first."""
    run_time_knobs: Set[str] = frozenset()
    """The family's knobs that only an evaluation reads, so that a change of one needs no build."""
    needs_analysis: bool = False
    """Whether the set-up calls `analysed`."""

    @classmethod
    def create(cls, workload: Workload | None, *settings: Any, **named: Any) -> KnobFamily:
        """Make the family, or raise `InputError`. Each further parameter of an override gets the setting of its name.

        There is no workload where `optroute knobs` is given no model.
        """
        return cls()

    def identity(self) -> dict[str, str]:
        """What must be the same to resume a study or to reuse its artifact. An empty value counts as none."""
        return {}

    @abstractmethod
    def declare(self, config: Any, selection: Selection) -> Declaration:
        """The family's knobs, given a fresh `config` of `BuildContext`'s kind.

        This and the methods below run in a worker.
        """

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        """The model to build. Files in `scratch` last until the build ends, and are not delivered."""
        return model

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        """Apply the route, or raise `BuildFailed`. Gives keys for the record's `deploy`, where lists are joined."""
        return {}

    def cache_key(self, route: Route, shared: bool) -> Route:
        """The route less what need not split a timing cache. The `shared` cache has only timings of single kernels."""
        return route

    def analysed(self, workload: Workload, gate: AccuracyGate, ends: float = math.inf) -> tuple[KnobFamily, list[str]]:
        """The family with what it learns from the samples until `time.monotonic` reaches `ends`, and notes.

        Its knobs stay as they were declared.
        """
        return self, []

    def analysis(self) -> Any:
        """What it has learnt, as JSON that gives no sample's values away. `with_analysis` takes that back."""
        return None

    def with_analysis(self, analysis: Any) -> KnobFamily:
        return self

    def margin(self, route: Route) -> float | None:
        """The share of each threshold that a route may use in the search, if it trades accuracy for speed."""
        return None

    def guide(self) -> Guide | None:
        """What proposes routes for the family's knobs. This and `deliver` run in the parent."""
        return None

    def deliver(self, model: Model, route: Route, folder: Path) -> tuple[Model, dict[str, Any]]:
        """Gives the model for the next family, and keys for the winner's `deploy`. It may add files to `folder`."""
        return model, {}
