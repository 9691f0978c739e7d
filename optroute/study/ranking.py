"""Orders of trials: the leaders, the Pareto front, and one cost from several."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optroute.measure.stats import log_gain
from optroute.study.trial import Trial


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
    return [min(twins, key=lambda trial: len(trial.changes)) for twins in list(alike.values())[:count]]


def front(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that no other matches on every objective and beats on one, by the first objective."""
    found: list[Trial] = []
    for trial in sorted(eligible(trials), key=lambda trial: trial.costs):
        if not any(all(a <= b for a, b in zip(other.costs, trial.costs, strict=True)) for other in found):
            found.append(trial)
    return found


def scalarised(trials: Sequence[Trial], rng: np.random.Generator) -> list[float | None]:
    """One cost for each trial, under random weights, so that proposals aim at different parts of the front."""
    passed = eligible(trials)
    if not passed:
        return [None] * len(trials)
    ideal = np.min([trial.costs for trial in passed], axis=0)
    losses = np.array([[log_gain(*pair) for pair in zip(trial.costs, ideal, strict=True)] for trial in passed])
    spread = np.maximum(np.median(losses, axis=0), 1e-9)
    weighted = losses / spread * rng.dirichlet(np.ones(len(ideal)))
    # The maximum reaches hollows of the front that a sum cannot; the sum breaks its ties.
    costs = iter((1 + (weighted.max(axis=1) + 0.05 * weighted.sum(axis=1)) * spread.mean()).tolist())
    return [None if trial.failure else next(costs) for trial in trials]


def groups_changed(trial: Trial) -> set[str]:
    return {trial.space[name].group for name in trial.changes}
