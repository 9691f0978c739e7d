"""Keeps the search on the fastest form of the graph, since a knob's gain on another form would never be delivered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optroute.backends.guide import Tried, best_under, knobs_under, ranked
from optroute.space import Route, Space

PREFIX = "graph:"
_LEADERS = 3
_NOISE = 0.03
"""Two builds of one route differ by about this share."""


class FormGuide:
    def first(self, space: Space) -> Iterator[Route]:
        """The family declares its first routes itself."""
        return iter(())

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        """The first wave of builds tries forms and other knobs apart, so this puts its leaders on the fastest form.

        A form that only ties the original is taken too, since a backend may fuse it only in a profile for one shape.
        """
        passed, given = ranked(trials), _form(space.default)
        alone = [trial for trial in passed if _others(trial.route) == _others(space.default)]
        rewritten = next((trial for trial in alone if _form(trial.route) != given), None)
        if rewritten and _keeps_up(rewritten, alone[0]):
            as_given = [trial for trial in passed if _form(trial.route) == given]
            default = next((trial for trial in as_given if trial in alone), None)
            for trial in as_given[:_LEADERS]:
                if trial is not default and _keeps_up(trial, default or trial):
                    yield {**trial.route, **_form(rewritten.route)}

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        return {**route, **best_under(PREFIX, trials)}


def _keeps_up(trial: Tried, other: Tried) -> bool:
    return trial.costs[0] - other.costs[0] <= _NOISE * abs(other.costs[0])


def _form(route: Route) -> Route:
    return knobs_under(PREFIX, route)


def _others(route: Route) -> Route:
    return {name: value for name, value in route.items() if not name.startswith(PREFIX)}
