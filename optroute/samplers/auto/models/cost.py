"""What a route costs to try."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.surrogate import Surrogate
from optroute.samplers.auto.training_data import TrainingData
from optroute.samplers.history import History, Observation

_OVERHEAD_SECONDS = 0.02
"""Added to every trial, so that the jitter of an instant objective teaches nothing."""
_RECENT = 20
_LEAST_TRIALS = 4


def trials_left(history: History) -> float:
    """How many more routes can be proposed, by whichever of trials and seconds ends first."""
    return max(1.0, min(history.trials_left or np.inf, _trials_in_time(history)))


class CostModel:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._model = encoding, Surrogate(encoding)

    def penalty(self, history: History, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows to the logarithm of their relative cost, where time runs out before the trials."""
        # A route that fails at once is cheap for a reason that the failure model already charges for.
        spent = [
            Observation(seen.key, seen.seconds + _OVERHEAD_SECONDS)
            for seen in history.observations
            if seen.failure not in ("build", "crash")
        ]
        if len(spent) < _LEAST_TRIALS or _trials_in_time(history) >= (history.trials_left or np.inf):
            return lambda rows: np.zeros(len(rows))
        posterior, scale = self._model.fit(TrainingData(self._encoding, spent), rng, 2), self._model.scale
        # Being quicker to build than the default earns nothing: such routes mostly skip optimisations, and lose.
        usual = posterior(self._encoding.default[None])[0]
        return lambda rows: scale * np.maximum(posterior(rows)[0] - usual, 0)


def _trials_in_time(history: History) -> float:
    if history.seconds_left is None or not history.observations:
        return np.inf
    each = float(np.mean([seen.seconds for seen in history.observations[-_RECENT:]])) + _OVERHEAD_SECONDS
    return history.seconds_left / each - len(history.pending) / 2
