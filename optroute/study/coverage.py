"""What a search has tried, and what it has left untried."""

from __future__ import annotations

import math
from collections.abc import Sequence

from optroute.record import Coverage
from optroute.space import Route, Value
from optroute.study import ranking
from optroute.study.trial import Trial

_MOST_ROUTES = 20


def coverage_of(trials: Sequence[Trial], first: Sequence[Route], goal: int, min_gain: float) -> Coverage:
    """`first` are the routes that were to be tried before the sampler's."""
    default, space = trials[0], trials[0].space
    tried: dict[str, set[Value]] = {}
    level: dict[str, set[Value]] = {}
    for trial in trials[1:]:
        gain = ranking.gain(default, trial, goal)
        for name, value in trial.changes.items():
            tried.setdefault(name, set()).add(value)
            if gain and abs(math.log(gain)) <= math.log1p(min_gain):
                level.setdefault(name, set()).add(value)
    keys = {trial.key for trial in trials}
    waiting = [key for key in dict.fromkeys(map(space.encode, first)) if key not in keys]
    return Coverage(
        searched=len(trials) > 1,
        untried_routes=[space.changes(key) for key in waiting[:_MOST_ROUTES]],
        untried_knobs=[knob.name for knob in space if len(knob.values) > 1 and knob.name not in tried],
        margin=min_gain,
        knobs_without_effect=[
            knob.name for knob in space if knob.name in level and level[knob.name] == tried[knob.name]
        ],
    )
