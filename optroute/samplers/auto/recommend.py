"""Which measured route to recommend."""

from __future__ import annotations

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models import Models
from optroute.samplers.auto.shortening import shortest_as_fast
from optroute.samplers.auto.training_data import TrainingData
from optroute.samplers.history import History

_WITHIN_NOISE = 6.0
"""In standard deviations. The best of many equal routes is lucky by two or three, and the noise is only estimated."""
_MOST_LOSS = 0.05
_LEAST_NOISE = 0.01
_SMALL_NOISE = 0.1
_SPARE_TIMINGS = 4


def recommended(history: History, ranked: list[int]) -> int:
    """The position of the best route, or of a shorter one that the data cannot tell from it.

    `ranked` holds the positions from the lowest cost up.
    """
    best, seen = ranked[0], history.observations
    if seen[best].key == history.space.default_key:
        return best
    encoding = Encoding(history.space)
    if TrainingData(encoding, seen).repeats_exactly:
        return best
    models = Models.settled(encoding, seen, history.prior)
    posterior, noise = models.posterior, models.surrogate.interactions.noise
    if posterior is None or not _noise_is_evident(models):
        return best
    rows, scores = models.data.all_rows, models.data.all_scores
    lengths = (rows != encoding.default).sum(axis=1)
    is_close = scores - scores[best] <= min(_WITHIN_NOISE * noise * models.surrogate.scale, _MOST_LOSS)
    rivals = np.append(best, np.flatnonzero(is_close & (lengths < lengths[best])))
    return int(rivals[shortest_as_fast(posterior, rows[rivals])])


def _noise_is_evident(models: Models) -> bool:
    """With few timings for each effect, small effects would pass for noise."""
    rows, noise = models.data.rows, models.surrogate.interactions.noise
    if noise < _LEAST_NOISE:
        return False
    timings_per_effect = len(rows) / models.surrogate.matters.sum()
    could_fit_every_change = len(rows) > models.encoding.changes.met_by(rows).any(axis=0).sum() + _SPARE_TIMINGS
    return bool(timings_per_effect > (2 if could_fit_every_change or noise < _SMALL_NOISE else 5))
