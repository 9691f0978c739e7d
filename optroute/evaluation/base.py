"""The contract of an evaluation, and how several make one measurement of an artifact."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from optroute.backends.base import Backend, SelfTimed
from optroute.errors import AccuracyFailed
from optroute.space import Route
from optroute.workers.device import Exclusive

Check = Literal["none", "search", "final"]


@dataclass(frozen=True)
class Request:
    """The artifact to measure, and how thoroughly."""

    route: Route
    artifact: Path
    check: Check = "search"
    metrics: frozenset[str] = frozenset()
    """The metrics that the objective names. Costly ones are measured only if they are here."""
    give_up_above: float | None = None
    """A latency beyond which a rough timing will do."""
    details: dict[str, Any] = field(default_factory=dict)
    """What the artifact's build said of it."""
    in_search: bool = False
    """Whether the timing only nominates finalists, and so may take fewer runs."""
    shape_factors: dict[str, float] = field(default_factory=dict)
    """The default's latency at each shape, by label, over its latency for the whole mix."""

    def open_with(self, backend: Backend) -> AbstractContextManager[Any]:
        return backend.open(self.route, self.artifact, self.details)


@dataclass(frozen=True)
class Measurement:
    metrics: dict[str, float] = field(default_factory=dict)
    accuracy: dict[str, Any] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """These go to the record, and their `warnings` are shown to the user."""
    check_seconds: float = 0.0
    """How much of the job the accuracy check took, which later timings do not repeat."""
    seconds_saved: float = 0.0
    """How much longer the job would have taken outside the search."""
    near_miss: AccuracyFailed | None = None
    """A failure that is raised only after the timing, to show what a looser threshold would buy."""

    def joined(self, later: Measurement) -> Measurement:
        return Measurement(
            {**later.metrics, **self.metrics},  # The timing comes last, and its figures are shown first.
            later.accuracy or self.accuracy,
            self.details | later.details,
            self.check_seconds + later.check_seconds,
            self.seconds_saved + later.seconds_saved,
            self.near_miss or later.near_miss,
        )


class Evaluation(ABC):
    """One thing that is done with a runner. It is pickled for each job, so it holds paths and options."""

    metrics: ClassVar[frozenset[str]] = frozenset()
    """The metrics that it can give, which objectives and limits may then name."""

    @abstractmethod
    def evaluate(self, runner: Any, request: Request, exclusive: Exclusive) -> Measurement:
        """Time only inside `exclusive()`, and raise `AccuracyFailed` for wrong outputs."""


class OwnReport(Evaluation):
    """What a command or a function says of itself."""

    def evaluate(self, runner: SelfTimed, request: Request, exclusive: Exclusive) -> Measurement:
        started = time.monotonic()
        if request.check != "none":
            runner.check()
        seconds = time.monotonic() - started
        return Measurement(runner.run(request.metrics, exclusive), check_seconds=seconds)


def measure(request: Request, backend: Backend, evaluations: Sequence[Evaluation], exclusive: Exclusive) -> Measurement:
    """Load the artifact once, and let the evaluations take turns with it. This runs in a worker."""
    total = Measurement()
    with request.open_with(backend) as runner:
        for evaluation in evaluations:
            total = total.joined(evaluation.evaluate(runner, request, exclusive))
    if (failure := total.near_miss) and failure.accuracy:
        failure.accuracy["latency"] = total.metrics["latency"]
        raise failure
    return total
