"""The models of one study, kept in step with its history."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.feasibility import FeasibilityModel
from optroute.samplers.auto.models.posterior import Posterior
from optroute.samplers.auto.models.surrogate import CarriedEffects, Surrogate
from optroute.samplers.auto.training_data import TrainingData
from optroute.samplers.history import History, Observation

LEAST_TIMED = 4
"""Fewer timings than this give no scale to measure effects by."""
_MOST_SWEEPS = 4
_SETTLING_SWEEPS = 8
_OLDER_SWEEPS = 32
"""Later trials never refine the fit of an older study, so it gets more sweeps."""


class Models:
    def __init__(self, encoding: Encoding, prior: Sequence[Observation] = ()) -> None:
        self.encoding, self._prior = encoding, prior
        older = Models.settled(encoding, prior, sweeps=_OLDER_SWEEPS) if prior else None
        self._carried = older._as_carried() if older else None
        self.surrogate = Surrogate(encoding, self._carried)
        self.failures: FeasibilityModel = FeasibilityModel(encoding, older.failures if older else None)
        self.posterior: Posterior | None = None
        self._fitted_scores = np.zeros(0)

    @classmethod
    def settled(
        cls,
        encoding: Encoding,
        observations: Sequence[Observation],
        prior: Sequence[Observation] = (),
        sweeps: int = _SETTLING_SWEEPS,
    ) -> Models:
        """A thorough fit that depends on nothing but the observations."""
        models, rng = cls(encoding, prior), np.random.default_rng(0)
        models.update(observations, rng, sweeps)
        for _ in range(_MOST_SWEEPS):
            models.failures.fit(models.data, models.relevance())
        return models

    def is_about(self, history: History) -> bool:
        """Whether this is the same study, at the same point or later."""
        space = self.encoding.space
        same_space = (space.knobs, space.combinations) == (history.space.knobs, history.space.combinations)
        return same_space and self._prior == history.prior and len(self._fitted_scores) <= len(history.observations)

    def update(self, observations: Sequence[Observation], rng: np.random.Generator, sweeps: int | None = None) -> None:
        self.data = data = TrainingData(self.encoding, observations)
        scores, fitted = data.all_scores, self._fitted_scores
        goes_on = np.array_equal(scores[: len(fitted)], fitted, equal_nan=True)
        sweeps = sweeps or int(np.clip(len(scores) - goes_on * len(fitted), 1, _MOST_SWEEPS))
        self._fitted_scores, self.posterior = scores, None
        if len(data.rows) >= (2 if self._carried else LEAST_TIMED):
            self.posterior = self.surrogate.fit(data, rng, sweeps)
        self.failures.fit(data, self.relevance())

    def relevance(self) -> np.ndarray:
        if self.posterior is None:
            return np.full(len(self.encoding.sizes), 0.1)
        relevance = self.surrogate.relevance()
        relevance[self.surrogate.interactions.knobs] = 1.0
        return relevance

    def _as_carried(self) -> CarriedEffects | None:
        if self.posterior is None:
            return None
        (means, deviations), scale = self.posterior.effects(), self.surrogate.scale
        return CarriedEffects(means * scale, deviations * scale, self.surrogate.matters, scale)


def one_thread() -> AbstractContextManager[object]:
    """On matrices this small, more BLAS threads only slow the fit, disturb timings and change the rounding."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)
