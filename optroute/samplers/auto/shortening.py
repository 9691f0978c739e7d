"""Finding out which of the leader's changes do nothing."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from optroute.samplers.auto.local_search import Score
from optroute.samplers.auto.models.posterior import Posterior

_LEAST_SAVING = 0.2
"""A trial that is expected to save fewer changes goes to the search instead."""


def shortest_as_fast(posterior: Posterior, rows: np.ndarray) -> int:
    """The position of the shortest row that is predicted to lose less than the noise against the best of them."""
    means, lengths = posterior(rows)[0], (rows != posterior.fit.encoding.default).sum(axis=1)
    return int(np.lexsort([means, lengths, means > means.min() + posterior.fit.interactions.noise])[0])


def shortened(posterior: Posterior, risk: Score) -> np.ndarray:
    """The leader with its least useful changes undone, in the order of how many changes each row is expected to save.

    Where the model cannot say which change holds a gain, this halves the suspects from one trial to the next.
    """
    fit, default = posterior.fit, posterior.fit.encoding.default
    path = [posterior.leader]
    while len(changed := np.flatnonzero(path[-1] != default)):
        shorter = fit.encoding.with_each(path[-1], changed, default[changed])
        path.append(shorter[np.argmin(posterior(shorter)[0] + risk(shorter) + 1e6 * fit.encoding.forbids(shorter))])
    draws, deviation = posterior.draws(rows := np.array(path))
    as_fast = ndtr((fit.interactions.noise - draws) / deviation[:, None]).mean(axis=1) * np.exp(-risk(rows))
    saved = (fit.rows[shortest_as_fast(posterior, fit.rows)] != default).sum() - (rows != default).sum(axis=1)
    worth = saved * as_fast
    return rows[np.argsort(-worth)[: (worth > _LEAST_SAVING).sum()]]
