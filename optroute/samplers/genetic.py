"""A steady-state genetic algorithm. Optuna's NSGA-II would breed only from trials that it proposed in this run."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from optroute.samplers.base import RouteSampler, any_far, around_default, mutated
from optroute.samplers.history import History
from optroute.space import Key

_POPULATION = 10
_CHILDREN = 50
_IMMIGRATION_PERIOD = 7


class GeneticSampler(RouteSampler):
    """The population is the best of the history, so it survives a resume."""

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        passed = ((seen.cost, seen.key) for seen in history.observations if seen.cost is not None)
        population = np.array([key for _, key in heapq.nsmallest(_POPULATION, passed)])
        if len(history.observations) < _POPULATION or not len(population):
            yield from around_default(history, rng)
            return
        risks = _risks(history)
        # Where far routes hold their own, most knobs are harmless and narrow steps would seldom touch the others.
        widest = max(0.5, 1 - 2 / len(history.space) ** 0.5)
        is_wide = any_far(history.space, population)
        if len(history.observations) % _IMMIGRATION_PERIOD == 0:
            yield from around_default(history, rng)
        children = []
        for _ in range(_CHILDREN):
            mother, father = population[rng.integers(len(population), size=(2, 2)).min(axis=1)]
            child = np.where(rng.random(len(mother)) < 0.5, mother, father)
            share = rng.uniform(0.15, widest) if is_wide else len(child) ** -rng.uniform(0.3, 1)
            children.append(mutated(history.space, tuple(child.tolist()), share, rng))
        for pair in zip(children[::2], children[1::2], strict=True):
            yield from sorted(pair, key=lambda child: sum(risks.get(gene, 0) for gene in enumerate(child)))


def _risks(history: History) -> dict[tuple[int, int], int]:
    """For each knob's value that no passing route has, the number of failed routes that have it."""
    keys = np.array([seen.key for seen in history.observations])
    failed = np.array([seen.cost is None for seen in history.observations])
    risks: dict[tuple[int, int], int] = {}
    for at, column in enumerate(keys.T):
        failures, uses = np.bincount(column, failed), np.bincount(column)
        risks |= {(at, int(value)): int(uses[value]) for value in np.flatnonzero((failures == uses) & (uses > 0))}
    return risks
