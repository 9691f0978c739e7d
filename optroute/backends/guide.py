"""The contract between the study loop and whatever knows more about some knobs than a sampler can learn."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from optroute.space import Route, Space


class Tried(Protocol):
    """A finished trial."""

    @property
    def route(self) -> Route: ...
    @property
    def costs(self) -> tuple[float, ...]: ...
    @property
    def metrics(self) -> dict[str, float]: ...
    @property
    def accuracy(self) -> dict[str, Any] | None: ...


class Guide(Protocol):
    """A guide runs in the parent and keeps no state, so a resumed study gives it all that it needs."""

    def first(self, space: Space) -> Iterator[Route]:
        """The routes to try before any trial has ended."""

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        """The routes that the trials suggest, the most wanted first. Those that were tried are passed over."""

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        """A sampler's route with the guide's knobs at their best known values."""


@dataclass(frozen=True)
class _InTurn:
    guides: tuple[Guide, ...]

    def first(self, space: Space) -> Iterator[Route]:
        return (route for guide in self.guides for route in guide.first(space))

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        return (route for guide in self.guides for route in guide.further(space, trials))

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        for guide in self.guides:
            route = guide.amended(route, trials)
        return route


def combined(guides: Iterable[Guide]) -> Guide | None:
    """One guide that asks each of these in turn, or None if there are none."""
    return _InTurn(given) if (given := tuple(guides)) else None


def latency_of(trial: Tried) -> float:
    """A trial that failed on accuracy may have been timed too."""
    return trial.metrics.get("latency") or (trial.accuracy or {}).get("latency", math.inf)


def ranked(trials: Sequence[Tried]) -> list[Tried]:
    """The trials that passed, the best first."""
    return sorted((trial for trial in trials if trial.costs), key=lambda trial: trial.costs[0])


def knobs_under(prefix: str | tuple[str, ...], route: Route) -> Route:
    return {name: value for name, value in route.items() if name.startswith(prefix)}


def best_under(prefix: str | tuple[str, ...], trials: Sequence[Tried]) -> Route:
    """The best trial's values of the knobs with this prefix. It is empty until a trial has passed."""
    return next((knobs_under(prefix, trial.route) for trial in ranked(trials)), {})
