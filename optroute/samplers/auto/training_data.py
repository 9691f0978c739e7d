"""A history as arrays, cut to a size that the models can fit in a fraction of a second."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.distance import pdist

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.history import Observation, scores

_MOST_TIMED = 240
_MOST_FAILED = 300
_ROUNDING, _MOST_NOISE = 1e-6, 0.05
"""A gap between two scores can be noise only if it lies between these."""
_NEAR = 2.5
"""Near timings lie this many of the smallest gaps apart. The median of an even number moves in half steps."""
_OUTLYING = 30
_PLAUSIBLE = 3.0
"""A route can really be twenty times slower than the best, however alike the others are."""


class TrainingData:
    def __init__(self, encoding: Encoding, observations: Sequence[Observation]) -> None:
        self.all_rows = encoding.rows([seen.key for seen in observations])
        self.all_scores = scores(observations)
        failed = np.isnan(self.all_scores)
        is_duplicate = np.array([seen.same_as is not None for seen in observations], dtype=bool)
        # A duplicate's cost is a copy. As a measurement it would make the noise look smaller than it is.
        timed = _subsampled(np.flatnonzero(~failed & ~is_duplicate), self.all_scores)
        self.rows, self.scores = self.all_rows[timed], _capped(self.all_scores[timed])
        self._are_counts = all(float(seen.cost or 0).is_integer() for seen in observations)
        self.passed = self.all_rows[~failed]
        self.failed = self.all_rows[failed][-_MOST_FAILED:]
        self.duplicates = self.all_rows[is_duplicate & ~failed][-_MOST_TIMED:]
        originals = encoding.rows([seen.same_as for seen in observations if seen.same_as is not None])
        self.is_idle = _idle_changes(encoding, self.all_rows[is_duplicate], originals)
        """The changes that were seen to leave the built artifact as it was."""

    @cached_property
    def repeats_exactly(self) -> bool:
        """Whether ties between different routes show that their costs have no noise.

        Whole numbers are taken for counts, such as bytes, and one tie is enough. Noisy timings tie too, since a timer
        moves in steps, but then more pairs of them lie a step or two apart.
        """
        highest = self.scores.max(initial=-np.inf)  # It may have been capped, so its ties do not count.
        gaps = pdist(self.scores[self.scores < highest, None])
        apart = gaps[(gaps > _ROUNDING) & (gaps < _MOST_NOISE)]
        near = (apart < _NEAR * apart.min(initial=np.inf)).sum()
        return bool((gaps == 0).sum() > (0 if self._are_counts else max(1, near)))

    @property
    def scale(self) -> float:
        """A typical difference between two scores."""
        gaps = np.abs(self.scores - np.median(self.scores))
        return float(1.25 * gaps.mean()) if gaps.any() else 0.01


def _subsampled(positions: np.ndarray, all_scores: np.ndarray) -> np.ndarray:
    """The best, the latest, and the earliest, which hold the first sight of most changes."""
    if len(positions) <= _MOST_TIMED:
        return positions
    third = _MOST_TIMED // 3
    best = positions[np.argsort(all_scores[positions], kind="stable")[:third]]
    rest = np.setdiff1d(positions, best)
    return np.sort(np.concatenate([best, rest[:third], rest[-third:]]))


def _capped(values: np.ndarray) -> np.ndarray:
    """A huge penalty would set the scale, and flatten every difference that counts."""
    distinct = np.unique(values)
    if len(distinct) < 4:
        return values
    spread = _OUTLYING * (np.median(distinct) - distinct[0])
    return np.minimum(values, distinct[0] + max(spread, _PLAUSIBLE))


def _idle_changes(encoding: Encoding, duplicates: np.ndarray, originals: np.ndarray) -> np.ndarray:
    made_by_one = encoding.changes.met_by(duplicates) != encoding.changes.met_by(originals)
    one_is_default = (duplicates == encoding.default) | (originals == encoding.default)
    return (made_by_one & one_is_default[:, encoding.changes.knob]).any(axis=0)
