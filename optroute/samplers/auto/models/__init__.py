"""The models of one study, kept in step with its history."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from optroute.samplers.auto.encoding import Coding
from optroute.samplers.auto.models.feasibility import FailureModel
from optroute.samplers.auto.models.posterior import Forecast
from optroute.samplers.auto.models.surrogate import Memory, Surrogate
from optroute.samplers.auto.training_data import Evidence
from optroute.samplers.history import History, Observation

LEAST_TIMED = 4
"""Fewer timings than this give no scale to measure effects by."""
_MOST_SWEEPS = 4
_SETTLING_SWEEPS = 20


class Knowledge:
    def __init__(self, coding: Coding, prior: Sequence[Observation] = ()) -> None:
        self.coding, self._prior = coding, prior
        older = Knowledge.settled(coding, prior) if prior else None
        self._memory = older._as_memory() if older else None
        self.surrogate = Surrogate(coding, self._memory)
        self.failures: FailureModel = FailureModel(coding, older.failures if older else None)
        self.forecast: Forecast | None = None
        self._heard = np.zeros(0)

    @classmethod
    def settled(
        cls, coding: Coding, observations: Sequence[Observation], prior: Sequence[Observation] = ()
    ) -> Knowledge:
        """A thorough fit that depends on nothing but the observations."""
        knowledge, rng = cls(coding, prior), np.random.default_rng(0)
        knowledge.update(observations, rng, _SETTLING_SWEEPS)
        for _ in range(_MOST_SWEEPS):
            knowledge.failures.fit(knowledge.evidence, knowledge.relevance())
        return knowledge

    def is_about(self, history: History) -> bool:
        """Whether this is the same study, at the same point or later."""
        space = self.coding.space
        same_space = (space.knobs, space.rules) == (history.space.knobs, history.space.rules)
        return same_space and self._prior == history.prior and len(self._heard) <= len(history.observations)

    def update(self, observations: Sequence[Observation], rng: np.random.Generator, sweeps: int | None = None) -> None:
        self.evidence = evidence = Evidence(self.coding, observations)
        scores, heard = evidence.all_scores, self._heard
        goes_on = np.array_equal(scores[: len(heard)], heard, equal_nan=True)
        sweeps = sweeps or int(np.clip(len(scores) - goes_on * len(heard), 1, _MOST_SWEEPS))
        self._heard, self.forecast = scores, None
        if len(evidence.rows) >= (2 if self._memory else LEAST_TIMED):
            self.forecast = self.surrogate.fit(evidence, rng, sweeps)
        self.failures.fit(evidence, self.relevance())

    def relevance(self) -> np.ndarray:
        if self.forecast is None:
            return np.full(len(self.coding.sizes), 0.1)
        relevance = self.surrogate.relevance()
        relevance[self.surrogate.interplay.knobs] = 1.0
        return relevance

    def _as_memory(self) -> Memory | None:
        if self.forecast is None:
            return None
        (means, deviations), scale = self.forecast.effects(), self.surrogate.scale
        return Memory(means * scale, deviations * scale, self.surrogate.matters, scale)


def one_thread() -> AbstractContextManager[object]:
    """On matrices this small, more BLAS threads only slow the fit, disturb timings and change the rounding."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)
