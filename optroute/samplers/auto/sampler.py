"""Choosing the next route from the models."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import erfcx

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.initial_design import initial_design
from optroute.samplers.auto.local_search import local_search
from optroute.samplers.auto.models import Models, one_thread
from optroute.samplers.auto.models.cost import CostModel, trials_left
from optroute.samplers.auto.models.posterior import Posterior
from optroute.samplers.auto.recommend import recommended
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History
from optroute.space import Key

_ELITE = 5
_EXPLORATION = (1.3, 2.0)
"""Multiplies the model's doubt, for few changes and for many. Above 1, it values what later trials will learn."""
_LAST_EXPLORATION = 0.3
_ENDING = 0.3
"""The share of the study over which the exploration falls."""
_LEAST_ENDING = 10
_PRICE_OF_SHARED_RISK = 0.3
"""For a change that no route has passed with, and that a route being built has too."""
_PRICE_OF_IDLE_CHANGE = 0.3
_SHORTENING_PERIOD = 30
_TAIL = 1.5
_MOST_FANTASIES = 100


class AutoSampler(RouteSampler):
    """Learns which knobs matter, how they interact and what fails, and tries the most promising route."""

    _models: Models | None = None

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        if history.space.size == 1:
            return
        with one_thread():
            if self._models is None or not self._models.is_about(history):
                self._models = Models(Encoding(history.space), history.prior)
                self._cost_model = CostModel(self._models.encoding)
            models = self._models
            models.update(history.observations, rng)
            rows = self._wanted(models, history, rng)
        yield from map(models.encoding.key, rows)

    def __getstate__(self) -> dict[str, object]:
        """The models are left out of a pickle. They are fitted again from the history."""
        return {name: value for name, value in vars(self).items() if name not in ("_models", "_cost_model")}

    def rank(self, history: History) -> list[int]:
        if not (ranked := super().rank(history)):
            return ranked
        with one_thread():
            first = recommended(history, ranked)
        return [first, *(position for position in ranked if position != first)]

    def _wanted(self, models: Models, history: History, rng: np.random.Generator) -> np.ndarray:
        encoding, posterior = models.encoding, models.posterior
        pending = encoding.rows(history.pending)
        if posterior is None:
            return initial_design(models, pending, rng)
        left, done = trials_left(history), len(history.observations) + len(pending)
        elite = np.vstack([posterior.leader, posterior.fit.rows[np.argsort(posterior.fitted)[1:_ELITE]]])
        if np.floor(left) in (1, 3) or (np.floor(left) == 7 and done > 40) or done % _SHORTENING_PERIOD == 0:
            shortest = _shortened(models, posterior, elite, rng)
            if history.is_new(encoding.key(shortest)):
                return shortest[None]
        if len(fantasies := np.vstack([models.data.duplicates, pending])[-_MOST_FANTASIES:]):
            posterior = Posterior(posterior.fit, fantasies)
        learners = max(0.0, left - 1 - len(pending))  # The proposals that will know how this one went.
        to_go = 1.0 if np.isinf(left) else min(1.0, learners / max(_LEAST_ENDING, _ENDING * (left + done)))
        exploration = _LAST_EXPLORATION + (encoding.by_breadth(*_EXPLORATION) - _LAST_EXPLORATION) * to_go
        slowness = self._cost_model.penalty(history, posterior.leader, rng)
        return local_search(encoding, _acquisition(models, posterior, exploration, pending, slowness), elite, rng)


def _acquisition(
    models: Models,
    posterior: Posterior,
    exploration: float,
    pending: np.ndarray,
    slowness: Callable[[np.ndarray], np.ndarray],
) -> Callable[[np.ndarray], np.ndarray]:
    """The logarithm of the improvement to expect from each row, for each second that it costs."""
    encoding, data = models.encoding, models.data
    prices = _PRICE_OF_IDLE_CHANGE * data.is_idle
    unlikeliness = -np.log(np.minimum(encoding.change_priors, 1))
    risks = _PRICE_OF_SHARED_RISK * encoding.changes.met_by(pending).sum(axis=0) + unlikeliness * 2 / len(
        encoding.sizes
    )
    prices += risks * ~encoding.changes.met_by(data.passed).any(axis=0)

    def acquisition(rows: np.ndarray) -> np.ndarray:
        mean, deviation = posterior(rows)
        costs = models.failures.penalty(rows) + slowness(rows) + encoding.changes.met_by(rows) @ prices
        return _log_improvement(mean, exploration * deviation) - costs - 1e6 * encoding.forbids(rows)

    return acquisition


def _shortened(models: Models, posterior: Posterior, elite: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The route expected to be best when each change must earn its place."""
    encoding = models.encoding
    price = np.clip(0.7 * models.surrogate.interactions.noise, 0.002, 0.1)

    def worth(rows: np.ndarray) -> np.ndarray:
        mean = posterior(rows)[0]
        length = (rows != encoding.default).sum(axis=1)
        return -mean - price * length - 0.2 * models.failures.penalty(rows) - 1e6 * encoding.forbids(rows)

    changed = np.flatnonzero(posterior.leader != encoding.default)
    stripped, needless = posterior.leader.copy(), changed[posterior.of_undoing(changed)[0] < price]
    stripped[needless] = encoding.default[needless]
    starts = np.vstack([stripped, elite])
    return local_search(encoding, worth, starts[np.argsort(-worth(starts))], rng)[0]


def _log_improvement(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The logarithm of the expected amount by which a normal variable falls below zero.

    Its tail is made heavy, because a model that is sure that nothing can be gained is more often wrong than it thinks.
    """
    z = np.clip(mean / deviation, -25, 1e3)
    tail = 1 / np.sqrt(2 * np.pi) - 0.5 * z * erfcx(z / np.sqrt(2))
    return np.log(np.maximum(deviation, -mean / 25) * tail) - np.where(
        z < _TAIL, 0.5 * z**2, _TAIL**2 * (0.5 + np.log(np.maximum(z / _TAIL, 1)))
    )
