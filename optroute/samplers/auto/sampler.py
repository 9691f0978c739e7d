"""Choosing the next route from the models."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import erfcx

from optroute.samplers.auto.encoding import Coding
from optroute.samplers.auto.initial_design import opening
from optroute.samplers.auto.local_search import climbed
from optroute.samplers.auto.models import Knowledge, one_thread
from optroute.samplers.auto.models.cost import Durations, trials_left
from optroute.samplers.auto.models.posterior import Forecast
from optroute.samplers.auto.recommend import recommended
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History
from optroute.space import Key

_ELITE = 5
_BOLDNESS = (1.3, 2.0)
"""Multiplies the model's doubt, for few changes and for many. Above 1, it values what later trials will learn."""
_LAST_BOLDNESS = 0.3
_ENDING = 0.3
"""The share of the study over which the boldness falls."""
_LEAST_ENDING = 10
_PRICE_OF_SHARED_RISK = 0.3
"""For a change that no route has passed with, and that a route being built has too."""
_PRICE_OF_IDLE_CHANGE = 0.3
_SHORTENING_PERIOD = 30
_TAIL = 1.5
_MOST_UNHEARD = 100


class AutoSampler(RouteSampler):
    """Learns which knobs matter, how they interact and what fails, and tries the most promising route."""

    _knowledge: Knowledge | None = None

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        if history.space.size == 1:
            return
        with one_thread():
            if self._knowledge is None or not self._knowledge.is_about(history):
                self._knowledge = Knowledge(Coding(history.space), history.prior)
                self._durations = Durations(self._knowledge.coding)
            knowledge = self._knowledge
            knowledge.update(history.observations, rng)
            rows = self._wanted(knowledge, history, rng)
        yield from map(knowledge.coding.key, rows)

    def __getstate__(self) -> dict[str, object]:
        """The models are left out of a pickle. They are fitted again from the history."""
        return {name: value for name, value in vars(self).items() if name not in ("_knowledge", "_durations")}

    def rank(self, history: History) -> list[int]:
        if not (ranked := super().rank(history)):
            return ranked
        with one_thread():
            first = recommended(history, ranked)
        return [first, *(position for position in ranked if position != first)]

    def _wanted(self, knowledge: Knowledge, history: History, rng: np.random.Generator) -> np.ndarray:
        coding, forecast = knowledge.coding, knowledge.forecast
        pending = coding.rows(history.pending)
        if forecast is None:
            return opening(knowledge, pending, rng)
        left, done = trials_left(history), len(history.observations) + len(pending)
        elite = np.vstack([forecast.leader, forecast.fit.rows[np.argsort(forecast.fitted)[1:_ELITE]]])
        if np.floor(left) in (1, 3) or (np.floor(left) == 7 and done > 40) or done % _SHORTENING_PERIOD == 0:
            shortest = _shortened(knowledge, forecast, elite, rng)
            if history.is_new(coding.key(shortest)):
                return shortest[None]
        if len(unheard := np.vstack([knowledge.evidence.twins, pending])[-_MOST_UNHEARD:]):
            forecast = Forecast(forecast.fit, unheard)
        learners = max(0.0, left - 1 - len(pending))  # The proposals that will know how this one went.
        to_go = 1.0 if np.isinf(left) else min(1.0, learners / max(_LEAST_ENDING, _ENDING * (left + done)))
        boldness = _LAST_BOLDNESS + (coding.by_breadth(*_BOLDNESS) - _LAST_BOLDNESS) * to_go
        slowness = self._durations.penalty(history, forecast.leader, rng)
        return climbed(coding, _promise(knowledge, forecast, boldness, pending, slowness), elite, rng)


def _promise(
    knowledge: Knowledge,
    forecast: Forecast,
    boldness: float,
    pending: np.ndarray,
    slowness: Callable[[np.ndarray], np.ndarray],
) -> Callable[[np.ndarray], np.ndarray]:
    """The logarithm of the improvement to expect from each row, for each second that it costs."""
    coding, evidence = knowledge.coding, knowledge.evidence
    prices = _PRICE_OF_IDLE_CHANGE * evidence.is_idle
    unlikeliness = -np.log(np.minimum(coding.priors[coding.changes.knob], 1))
    risks = _PRICE_OF_SHARED_RISK * coding.changes.met_by(pending).sum(axis=0) + unlikeliness * 2 / len(coding.sizes)
    prices += risks * ~coding.changes.met_by(evidence.passed).any(axis=0)

    def promise(rows: np.ndarray) -> np.ndarray:
        mean, deviation = forecast(rows)
        costs = knowledge.failures.aversion(rows) + slowness(rows) + coding.changes.met_by(rows) @ prices
        return _log_improvement(mean, boldness * deviation) - costs - 1e6 * coding.forbids(rows)

    return promise


def _shortened(knowledge: Knowledge, forecast: Forecast, elite: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The route expected to be best when each change must earn its place."""
    coding = knowledge.coding
    price = np.clip(0.7 * knowledge.surrogate.interplay.noise, 0.002, 0.1)

    def worth(rows: np.ndarray) -> np.ndarray:
        mean = forecast(rows)[0]
        length = (rows != coding.default).sum(axis=1)
        return -mean - price * length - 0.2 * knowledge.failures.aversion(rows) - 1e6 * coding.forbids(rows)

    changed = np.flatnonzero(forecast.leader != coding.default)
    stripped, needless = forecast.leader.copy(), changed[forecast.of_undoing(changed)[0] < price]
    stripped[needless] = coding.default[needless]
    starts = np.vstack([stripped, elite])
    return climbed(coding, worth, starts[np.argsort(-worth(starts))], rng)[0]


def _log_improvement(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The logarithm of the expected amount by which a normal variable falls below zero.

    Its tail is made heavy, because a model that is sure that nothing can be gained is more often wrong than it thinks.
    """
    z = np.clip(mean / deviation, -25, 1e3)
    tail = 1 / np.sqrt(2 * np.pi) - 0.5 * z * erfcx(z / np.sqrt(2))
    return np.log(np.maximum(deviation, -mean / 25) * tail) - np.where(
        z < _TAIL, 0.5 * z**2, _TAIL**2 * (0.5 + np.log(np.maximum(z / _TAIL, 1)))
    )
