"""All that a sampler is told."""

from __future__ import annotations

from collections.abc import Sequence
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

    @cached_property
    def seen(self) -> frozenset[Key]:
        return frozenset((*(observation.key for observation in self.observations), *self.pending))

    def is_new(self, key: Key) -> bool:
        return key not in self.seen and self.space.allows(key)


def scores(observations: Sequence[Observation]) -> np.ndarray:
    """Costs on a scale where equal ratios are equal steps, if their signs allow. A failure is NaN."""
    costs = np.array([np.nan if seen.cost is None else seen.cost for seen in observations], dtype=float)
    if not np.any(costs <= 0):
        return np.log(costs)
    return costs if np.any(costs >= 0) else -np.log(-costs)
