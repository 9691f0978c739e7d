"""Trials in order of merit: the leaders, the shortest routes and the Pareto front."""

from __future__ import annotations

import math
from collections.abc import Sequence

from optroute.measure.stats import log_gain
from optroute.study.trial import Trial

_NEAR_BEST = 30
_KEPT_SHORT = 3


def eligible(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.failure]


def best(trials: Sequence[Trial]) -> Trial | None:
    return min(eligible(trials), key=lambda trial: trial.costs, default=None)


def gain(default: Trial | None, trial: Trial | None, goal: int = 0) -> float | None:
    if default is None or trial is None or default.failure or trial.failure:
        return None
    return math.exp(log_gain(default.costs[goal], trial.costs[goal]))


def leaders(trials: Sequence[Trial], count: int) -> list[Trial]:
    """The best trials that built different things. Of those that built the same, the shortest route stands."""
    alike: dict[object, list[Trial]] = {}
    for trial in sorted(eligible(trials), key=lambda trial: trial.costs):
        alike.setdefault(trial.fingerprint or trial.number, []).append(trial)
    return [min(duplicates, key=lambda trial: len(trial.changes)) for duplicates in list(alike.values())[:count]]


def shortest_near_best(trials: Sequence[Trial]) -> list[Trial]:
    """Down from the best trial, each that is shorter than all before it. A sampler may recommend one of these."""
    ordered = sorted(eligible(trials), key=lambda trial: trial.costs)[:_NEAR_BEST]
    found = ordered[:1]
    for trial in ordered[1:]:
        if len(trial.changes) < len(found[-1].changes):
            found.append(trial)
    return found[-_KEPT_SHORT:]


def front(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that no other matches on every objective and beats on one, by the first objective."""
    found: list[Trial] = []
    for trial in sorted(eligible(trials), key=lambda trial: trial.costs):
        if not any(all(a <= b for a, b in zip(other.costs, trial.costs, strict=True)) for other in found):
            found.append(trial)
    return found


def without_group(trials: Sequence[Trial], group: str) -> list[Trial]:
    """The trials that leave a group of knobs alone."""
    space = trials[0].space
    held = [(at, space.default_key[at]) for at, knob in enumerate(space) if knob.group == group]
    return [trial for trial in trials if all(trial.key[at] == default for at, default in held)]
