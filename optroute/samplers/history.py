"""All that a sampler is told."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optroute.space import Key, Space


@dataclass(frozen=True)
class Observation:
    key: Key
    cost: float | None
    """Lower is better. It may be zero or negative, and is None for a route that failed."""
    failure: str | None = None
    seconds: float = 0.0
    """What the trial cost."""
    same_as: Key | None = None
    """An earlier route that built the very same thing, so the knobs in which the two differ did nothing."""


@dataclass(frozen=True)
class History:
    space: Space
    observations: Sequence[Observation] = ()
    """In the order in which they finished."""
    pending: Sequence[Key] = ()
    """Routes that are being built."""
    trials_left: int | None = None
    """How many more routes may be proposed, this one included."""
    seconds_left: float | None = None
    """The sum of `Observation.seconds` that the rest of the search can still afford."""
    prior: Sequence[Observation] = ()
    """What an older study saw. Its costs compare only with each other, and may no longer hold."""
    tried: Set[Key] | None = None
    """The keys of the observations, from a caller that has them at hand."""

    def is_new(self, key: Key) -> bool:
        return key not in self._tried and key not in self.pending and self.space.allows(key)

    def continues(self, earlier: Sequence[Observation]) -> bool:
        """Whether it starts with these observations. It does not once several objectives are mixed anew."""
        return list(self.observations[: len(earlier)]) == list(earlier)

    @cached_property
    def _tried(self) -> Set[Key]:
        return {seen.key for seen in self.observations} if self.tried is None else self.tried


def scores(observations: Sequence[Observation]) -> np.ndarray:
    """The costs on a ratio scale. A failure is NaN."""
    return on_ratio_scale(np.array([np.nan if seen.cost is None else seen.cost for seen in observations], dtype=float))


def on_ratio_scale(costs: np.ndarray) -> np.ndarray:
    """Equal ratios become equal steps, if the signs of the costs allow."""
    if not np.any(costs <= 0):
        return np.log(costs)
    return costs if np.any(costs >= 0) else -np.log(-costs)
