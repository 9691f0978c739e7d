"""What a route costs to try."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.surrogate import Surrogate
from optroute.samplers.auto.training_data import TrainingData
from optroute.samplers.history import History, Observation

_OVERHEAD_SECONDS = 0.02
"""Added to every trial, so that the jitter of an instant objective teaches nothing."""
_RECENT = 20
_SLOW = 3.0
_LEAST_SLOW_TRIALS = 3
_LEAST_TRIALS = 4


def trials_left(history: History) -> float:
    """How many more routes can be proposed, by whichever of trials and seconds ends first."""
    return max(1.0, min(history.trials_left or np.inf, _trials_in_time(history)))


class CostModel:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._model = encoding, Surrogate(encoding)

    def penalty(
        self, history: History, leader: np.ndarray, rng: np.random.Generator
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows to the logarithm of their relative cost."""
        # A route that fails at once is cheap for a reason that the failure model already charges for.
        spent = [
            Observation(seen.key, seen.seconds + _OVERHEAD_SECONDS)
            for seen in history.observations
            if seen.failure not in ("build", "crash")
        ]
        if len(spent) < _LEAST_TRIALS:
            return lambda rows: np.zeros(len(rows))
        if _trials_in_time(history) >= (history.trials_left or np.inf):
            return self._plainly_slow(spent, leader)
        posterior, scale = self._model.fit(TrainingData(self._encoding, spent), rng, 2), self._model.scale
        # Being quicker to build than the leader earns nothing: such routes mostly skip optimisations, and lose.
        usual = posterior(leader[None])[0]
        return lambda rows: scale * np.maximum(posterior(rows)[0] - usual, 0)

    def _plainly_slow(self, spent: Sequence[Observation], leader: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Where trials run out before time does, only what no jitter can mimic counts, so that a seed repeats."""
        seconds = np.array([seen.cost for seen in spent])
        is_slow = seconds > _SLOW * np.quantile(seconds, 0.25)
        if is_slow.sum() < _LEAST_SLOW_TRIALS:
            return lambda rows: np.zeros(len(rows))
        made = self._encoding.changes.met_by(self._encoding.rows([seen.key for seen in spent]))
        slow = self._encoding.changes[(made[is_slow].sum(axis=0) >= _LEAST_SLOW_TRIALS) & ~made[~is_slow].any(axis=0)]
        prices = np.log(_SLOW) * np.where(slow.met_by(leader), 1, 3)  # One that the leader has may be worth its time.
        return lambda rows: (slow.met_by(rows) * prices).max(axis=1, initial=0)


def _trials_in_time(history: History) -> float:
    if history.seconds_left is None or not history.observations:
        return np.inf
    each = float(np.mean([seen.seconds for seen in history.observations[-_RECENT:]])) + _OVERHEAD_SECONDS
    return history.seconds_left / each - len(history.pending) / 2
