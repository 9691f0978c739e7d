"""Choosing the next route from the models."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from optroute.samplers.auto.acquisition import acquisition
from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.initial_design import initial_design
from optroute.samplers.auto.local_search import local_search
from optroute.samplers.auto.models import Models, one_thread
from optroute.samplers.auto.models.cost import CostModel, trials_left
from optroute.samplers.auto.models.posterior import Posterior
from optroute.samplers.auto.recommend import recommended
from optroute.samplers.auto.shortening import shortened
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History
from optroute.space import Key

_ELITE = 5
_ENDING = 0.3
"""The share of the study over which the exploration falls."""
_LEAST_ENDING = 10
_SHORTENING, _MOST_SHORTENING = 0.04, 10
"""The share of the study, at its very end, that goes to shortening the best route, and the most trials that do."""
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
        searching = left - len(pending) / 2 - min(_SHORTENING * (left + done), _MOST_SHORTENING)
        for row in shortened(posterior, models.failures.penalty) if searching < 1 else ():
            if history.is_new(encoding.key(row)):
                return row[None]
        elite = posterior.fit.rows[np.argsort(posterior.fitted)[:_ELITE]]
        if len(fantasies := np.vstack([models.data.duplicates, pending])[-_MOST_FANTASIES:]):
            posterior = Posterior(posterior.fit, fantasies)
        learners = max(0.0, searching - 1 - len(pending) / 2)  # The proposals that will know how this one went.
        to_go = 1.0 if np.isinf(left) else min(1.0, learners / max(_LEAST_ENDING, _ENDING * (left + done)))
        slowness = self._cost_model.penalty(history, rng)
        return local_search(encoding, acquisition(models, posterior, to_go, pending, slowness), elite, rng)
