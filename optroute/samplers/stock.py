"""Optuna's own samplers, fed through a study in memory in which a failure counts as the worst result."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import TrialState

from optroute.samplers.base import RouteSampler, around_default
from optroute.samplers.history import History, Observation
from optroute.space import Key

_ASKS = 10
_TPE_OPENING = 10


class StockSampler(RouteSampler):
    def __init__(self, seed: int | None = None, trials: int | None = None) -> None:
        super().__init__(seed, trials)
        self._mirror: optuna.Study | None = None
        self._space: dict[str, BaseDistribution] = {}
        self._asked: dict[Key, int] = {}
        self._told: list[Observation] = []

    @abstractmethod
    def optuna_sampler(self, seed: int) -> BaseSampler: ...

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        space: dict[str, BaseDistribution] = {
            knob.name: CategoricalDistribution(range(len(knob.values)))
            for knob in history.space
            if len(knob.values) > 1
        }
        mirror = self._catch_up(history, space, rng)
        for _ in range(_ASKS):
            trial = mirror.ask(space)
            params = trial.params
            key = tuple(params.get(knob.name, 0) for knob in history.space)
            if history.is_new(key):
                self._asked[key] = trial.number
                yield key
                del self._asked[key]  # It was passed over.
            mirror.tell(trial, state=TrialState.FAIL)

    def _catch_up(self, history: History, space: dict[str, BaseDistribution], rng: np.random.Generator) -> optuna.Study:
        if self._mirror is None or space != self._space or not history.continues(self._told):
            self._mirror = quiet_study(self.optuna_sampler(int(rng.integers(2**31))))
            self._space, self._asked, self._told = space, {}, []
        for seen in history.observations[len(self._told) :]:
            value = np.inf if seen.cost is None else seen.cost
            if seen.key in self._asked:
                self._mirror.tell(self._asked.pop(seen.key), value)
            else:
                params = {name: seen.key[history.space.position(name)] for name in space}
                self._mirror.add_trial(optuna.create_trial(params=params, distributions=space, value=value))
            self._told.append(seen)
        return self._mirror


class TpeSampler(StockSampler):
    """Optuna's TPE, opening around the default route instead of at random."""

    def optuna_sampler(self, seed: int) -> BaseSampler:
        return TPESampler(seed=seed, n_startup_trials=1)

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        if len(history.observations) < _TPE_OPENING:
            yield from around_default(history, rng)
        yield from super().candidates(history, rng)


class WrappedSampler(StockSampler):
    """The user's own Optuna sampler."""

    def __init__(self, sampler: BaseSampler, seed: int | None = None) -> None:
        super().__init__(seed)
        self._sampler = sampler

    def optuna_sampler(self, seed: int) -> BaseSampler:
        return self._sampler


def quiet_study(sampler: BaseSampler) -> optuna.Study:
    """`optuna.create_study` would log a line about a study that the user never sees."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
