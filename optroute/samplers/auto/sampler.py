"""Choosing the next route from the models."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.initial_design import initial_design
from optroute.samplers.auto.local_search import local_search
from optroute.samplers.auto.models import Models, one_thread
from optroute.samplers.auto.models.cost import CostModel, trials_left
from optroute.samplers.auto.models.posterior import Posterior, features_of
from optroute.samplers.auto.recommend import recommended
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History
from optroute.space import Key

_ELITE = 5
_MARGIN = 1.0
_EXPLORATION = 1.6
"""Multiplies the model's doubt. Above 1, it values what later trials will learn."""
_LAST_EXPLORATION = 0.3
_ENDING = 0.3
"""The share of the study over which the exploration falls."""
_LEAST_ENDING = 10
_PRICE_OF_SHARED_RISK = 0.3
"""For a change that no route has passed with, and that a route being built has too."""
_PRICE_OF_IDLE_CHANGE = 0.3
_SHORTENING_PERIOD = 30
_PRICE_OF_CHANGE = 0.03
_CURIOSITY = 4.0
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
            for row in _shortened(models, posterior, elite, left < 2, rng):
                if history.is_new(encoding.key(row)):
                    return row[None]
        if len(fantasies := np.vstack([models.data.duplicates, pending])[-_MOST_FANTASIES:]):
            posterior = Posterior(posterior.fit, fantasies)
        learners = max(0.0, left - 1 - len(pending))  # The proposals that will know how this one went.
        to_go = 1.0 if np.isinf(left) else min(1.0, learners / max(_LEAST_ENDING, _ENDING * (left + done)))
        slowness = self._cost_model.penalty(history, posterior.leader, rng)
        return local_search(encoding, _acquisition(models, posterior, to_go, pending, slowness), elite, rng)


def _acquisition(
    models: Models,
    posterior: Posterior,
    to_go: float,
    pending: np.ndarray,
    slowness: Callable[[np.ndarray], np.ndarray],
) -> Callable[[np.ndarray], np.ndarray]:
    """The logarithm of the improvement to expect from each row, for each second that it costs."""
    encoding, data = models.encoding, models.data
    prices = _PRICE_OF_CHANGE + _PRICE_OF_IDLE_CHANGE * data.is_idle
    unlikeliness = -np.log(np.minimum(encoding.change_priors, 1))
    risks = _PRICE_OF_SHARED_RISK * encoding.changes.met_by(pending).sum(axis=0) + unlikeliness * 2 / len(
        encoding.sizes
    )
    prices += risks * ~encoding.changes.met_by(data.passed).any(axis=0)
    fit, pending_draws = posterior.fit, posterior.draws(pending)[0]
    to_beat = pending_draws.min(axis=0, initial=0) - _MARGIN * models.surrogate.interactions.noise * to_go
    revealed = _visibility(-pending_draws, fit.usual_gain).mean(axis=1) * np.exp(-models.failures.penalty(pending))
    hidden = fit.hidden_gains * (1 - revealed[:, None] * features_of(encoding, fit.anchors, pending)).prod(axis=0)
    hidden *= ~features_of(encoding, fit.anchors, posterior.leader[None])[0] * (1 + _CURIOSITY * to_go)
    exploration = _LAST_EXPLORATION + (_EXPLORATION - _LAST_EXPLORATION) * to_go

    def acquisition(rows: np.ndarray) -> np.ndarray:
        draws, deviation = posterior.draws(rows)
        costs = models.failures.penalty(rows) + slowness(rows) + encoding.changes.met_by(rows) @ prices
        improvement = _improvement(to_beat - draws, exploration * deviation)
        improvement += features_of(encoding, fit.anchors, rows) @ hidden * _visibility(-draws, fit.usual_gain).mean(1)
        return np.log(improvement) - costs - 1e6 * encoding.forbids(rows)

    return acquisition


def _shortened(
    models: Models, posterior: Posterior, elite: np.ndarray, is_last: bool, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The route expected to be best when each change must earn its place, unless it gains nothing.

    The last trial may also doubt the model, and leave out the least useful of those changes.
    """
    encoding = models.encoding
    price = np.clip(0.3 * models.surrogate.interactions.noise, 0.002, 0.1)

    def worth(rows: np.ndarray) -> np.ndarray:
        usual = np.median(posterior.draws(rows)[0], axis=1)  # A mean would keep changes for a slight hope.
        length = (rows != encoding.default).sum(axis=1)
        return -usual - price * length - 0.2 * models.failures.penalty(rows) - 1e6 * encoding.forbids(rows)

    changed = np.flatnonzero(posterior.leader != encoding.default)
    stripped, needless = posterior.leader.copy(), changed[posterior.of_undoing(changed)[0] < price]
    stripped[needless] = encoding.default[needless]
    starts = np.vstack([stripped, elite])
    shortest = local_search(encoding, worth, starts[np.argsort(-worth(starts))], rng)[0]
    if np.diff(posterior(np.vstack([shortest, encoding.default]))[0]) > models.surrogate.interactions.noise:
        yield shortest
        if is_last and len(kept := np.flatnonzero(shortest != encoding.default)) > 1:
            shorter = encoding.with_each(shortest, kept, encoding.default[kept])
            yield shorter[np.argmax(worth(shorter))]


def _visibility(gains: np.ndarray, usual_gain: float) -> np.ndarray:
    """How much of a further gain would be left, in a route that gains or loses this much without it."""
    return np.exp(np.clip(gains / usual_gain, -30, 0))


def _improvement(gains: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The improvement to expect, from each row's draws of its gain and the doubt about each draw.

    The doubt is taken as logistic. That tail is heavier than a normal one, and a model that is sure that nothing can be
    gained is more often wrong than it thinks.
    """
    width = deviation / 2
    steps = gains / width[:, None].astype(np.float32)
    softplus = np.maximum(steps, 0) + np.log1p(np.exp(-np.minimum(np.abs(steps), 60)))
    return width * softplus.mean(axis=1)
