"""Choosing the next route from the models."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import erfcx

from optroute.samplers.auto.climbing import climbed
from optroute.samplers.auto.coding import Coding
from optroute.samplers.auto.evidence import Evidence
from optroute.samplers.auto.failures import FailureModel
from optroute.samplers.auto.surrogate import Surrogate
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History
from optroute.space import Key

_OPENING = 4
_ELITE = 5
_BOLD = 1.0
_CAUTION = 1.0
_LAST = 0.3
_ENDING = 0.15
_NEAR = 1.0


class AutoSampler(RouteSampler):
    """Learns which few knobs matter, how they interact and what fails, and tries the most promising route."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(seed)
        self._coding: Coding | None = None

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        if history.space.size == 1:
            return
        if self._coding is None or self._coding.space.knobs != history.space.knobs:
            self._coding = Coding(history.space)
            self._surrogate, self._failures, self._heard = Surrogate(self._coding), FailureModel(self._coding), 0
        coding, surrogate, failures = self._coding, self._surrogate, self._failures
        evidence = Evidence(coding, history.observations)
        if len(evidence.rows) < _OPENING:
            failures.fit(evidence, np.full(len(coding.sizes), 0.5))
            count = len(coding.sizes)
            width = min(0.4, 3 / count**0.6) * 0.8 ** len(evidence.failed)
            moved = rng.random((30, count)) < max(width, 1.5 / count)
            other = (coding.default + rng.integers(1, np.maximum(coding.sizes, 2), moved.shape)) % coding.sizes
            rows = np.where(moved, other, coding.default).astype(np.int16)
            yield from map(coding.key, rows[np.argsort(failures.hazard(rows) / (1 + moved.sum(axis=1)))])
            return
        surrogate.fit(evidence, rng, min(8, len(history.observations) - self._heard) or 1)
        self._heard = len(history.observations)
        relevance = surrogate.relevance()
        relevance[surrogate.interplay.knobs] = 1.0
        failures.fit(evidence, relevance)
        forecast = surrogate.forecast(np.vstack([coding.rows(history.pending), evidence.twins]))
        left = history.trials_left or 1000
        progress = min(1.0, (left - 1) / (_ENDING * (left + len(history.observations))))
        boldness = _LAST + (_BOLD - _LAST) * progress
        tried = {row.tobytes() for row in evidence.all_rows}

        def merit(rows: np.ndarray) -> np.ndarray:
            mean, deviation = forecast(rows)
            return _log_improvement(mean, boldness * deviation) - _CAUTION * failures.hazard(rows)

        elite = np.vstack([forecast.leader, surrogate.rows[np.argsort(forecast.fitted)[1:_ELITE]]])
        yield from (coding.key(row) for row in climbed(coding, merit, elite, rng) if row.tobytes() not in tried)


def _log_improvement(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The logarithm of the expected amount by which a normal variable falls below zero."""
    z = np.clip(mean / deviation, -25, 1e3)
    tail = 1 / np.sqrt(2 * np.pi) - 0.5 * z * erfcx(z / np.sqrt(2))
    return np.log(np.maximum(deviation, -mean / 25) * tail) - 0.5 * z**2
