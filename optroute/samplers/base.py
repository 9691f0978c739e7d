"""What all samplers share: no route twice, repeatable randomness, and Optuna's interface."""

from __future__ import annotations

import secrets
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from operator import ne
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from optroute.samplers import optuna_bridge
from optroute.samplers.history import History
from optroute.space import Key, Space

_RANDOM_DRAWS = 200
_ONE_AT_A_TIME = threading.Lock()
"""Optuna's `n_jobs` shares a sampler between threads. A lock of its own would keep it from being pickled."""


class RouteSampler(BaseSampler):
    """A new sampler implements `candidates`."""

    fills_space = True
    """Whether untried routes at random follow once its candidates run out. Otherwise the search ends there."""

    def __init__(self, seed: int | None = None, trials: int | None = None) -> None:
        """`trials` is for an Optuna study of the user's own, which does not tell its sampler how long it will run."""
        self.seed = secrets.randbits(32) if seed is None else seed
        self._trials = trials
        self._proposed: dict[str, dict[int, dict[str, Any]]] = {}

    @abstractmethod
    def candidates(self, history: History, rng: np.random.Generator) -> Iterable[Key]:
        """A finite run of routes, the most wanted first. Those already tried or forbidden are skipped."""

    def propose(self, history: History) -> Key | None:
        """An allowed route that is neither tried nor pending, the default first. None when there is no more to try."""
        return next(self.proposals(history), None)

    def proposals(self, history: History) -> Iterator[Key]:
        """The allowed routes that are neither tried nor pending, the most wanted first."""
        return filter(history.is_new, self._in_order(history))

    def rank(self, history: History) -> list[int]:
        """The positions of the observations that did not fail, the one to recommend first."""
        costs = {
            position: (seen.cost, sum(map(ne, seen.key, history.space.default_key)))
            for position, seen in enumerate(history.observations)
            if seen.cost is not None
        }
        return sorted(costs, key=costs.__getitem__)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return optuna_bridge.search_space(study)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with _ONE_AT_A_TIME:
            proposed = self._proposed.setdefault(study.study_name, {})
            history = optuna_bridge.history_of(study, trial, search_space, proposed, self.seed)
            if self._trials is not None and trial.number < self._trials:
                history = replace(history, trials_left=self._trials - trial.number)
            if (key := self.propose(history)) is None:
                return {}
            proposed[trial.number] = optuna_bridge.params_of(key, search_space)
            return proposed[trial.number]

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return optuna_bridge.draw(self.seed, study, trial, param_name, param_distribution)

    def _in_order(self, history: History) -> Iterator[Key]:
        # The stream depends on how far the study is, so a resumed run does not replay its start.
        rng = np.random.default_rng([self.seed % 2**64, len(history.observations), len(history.pending)])
        yield history.space.default_key
        if self.fills_space and (old := [(seen.cost, seen.key) for seen in history.prior if seen.cost is not None]):
            yield min(old)[1]
        yield from self.candidates(history, rng)
        if self.fills_space:
            yield from islice(random_keys(history.space, rng), _RANDOM_DRAWS)
            yield from history.space.allowed_keys()


class RandomSampler(RouteSampler):
    """Every knob drawn uniformly."""

    def candidates(self, history: History, rng: np.random.Generator) -> Iterable[Key]:
        return islice(random_keys(history.space, rng), _RANDOM_DRAWS)


def random_keys(space: Space, rng: np.random.Generator) -> Iterator[Key]:
    sizes = np.array([len(knob.values) for knob in space], dtype=int)
    while True:
        yield tuple(rng.integers(sizes).tolist())


def around_default(history: History, rng: np.random.Generator) -> Iterator[Key]:
    """Routes at every distance from the default, near and far by turns. Among many knobs, far ones seldom pass."""
    is_near = (len(history.observations) + len(history.pending)) % 3 == 0
    for _ in range(_RANDOM_DRAWS):
        share = max(1, len(history.space)) ** -rng.uniform(0.3, 0.7) if is_near else 1.0
        yield mutated(history.space, history.space.default_key, share, rng)


def mutated(space: Space, key: Key, share: float, rng: np.random.Generator) -> Key:
    """A route with about this share of its knobs drawn afresh."""
    fresh = next(random_keys(space, rng))
    return tuple(np.where(rng.random(len(key)) < share, fresh, key).tolist())


def any_far(space: Space, keys: Iterable[Key]) -> bool:
    """Whether any of the routes is about as far from the default as a random one."""
    at_random = sum(1 - 1 / len(knob.values) for knob in space)
    return any(sum(map(ne, key, space.default_key)) > 0.7 * at_random for key in keys)
