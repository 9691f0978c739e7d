"""Keeps the search on the fastest form of the graph, since a knob's gain on another form would never be delivered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optroute.backends.guide import Tried
from optroute.families.graph.sites import ORIGINAL
from optroute.space import Route, Space

PREFIX = "graph:"
_LEADERS = 3
_CLEARLY_SLOWER = 1.03


class FormGuide:
    def first(self, space: Space) -> Iterator[Route]:
        """The family declares its first routes itself."""
        return iter(())

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        """The first wave of builds tries forms and other knobs apart, so this puts its leaders on the fastest form.

        A form that only ties the original is taken too, since a backend may fuse it only in a profile for one shape.
        """
        ranked = _ranked(trials)
        alone = [trial for trial in ranked if _others(trial.route) == _others(space.default)]
        rewritten = next((trial for trial in alone if set(_form(trial.route).values()) - {ORIGINAL}), None)
        if rewritten and rewritten.costs[0] - alone[0].costs[0] <= (_CLEARLY_SLOWER - 1) * abs(alone[0].costs[0]):
            best_of_original = (trial for trial in ranked if set(_form(trial.route).values()) <= {ORIGINAL})
            for _, trial in zip(range(_LEADERS), best_of_original, strict=False):
                if trial not in alone:
                    yield {**trial.route, **_form(rewritten.route)}

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        return {**route, **next((_form(trial.route) for trial in _ranked(trials)), {})}


def _ranked(trials: Sequence[Tried]) -> list[Tried]:
    return sorted((trial for trial in trials if trial.costs), key=lambda trial: trial.costs[0])


def _form(route: Route) -> Route:
    return {name: value for name, value in route.items() if name.startswith(PREFIX)}


def _others(route: Route) -> Route:
    return {name: value for name, value in route.items() if not name.startswith(PREFIX)}
