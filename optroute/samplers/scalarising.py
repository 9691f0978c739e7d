"""One cost from several."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optroute.samplers.history import on_ratio_scale

_PROPOSALS_PER_MIX = 3


def scalarised(costs: Sequence[Sequence[float]], seed: int, proposal: int) -> list[float | None]:
    """One cost for each trial, or None where it has none. Every few proposals aim at another part of the front."""
    passed = [own for own in costs if own]
    if not passed:
        return [None] * len(costs)
    losses = np.column_stack([on_ratio_scale(goal) for goal in np.array(passed).T])
    losses -= losses.min(axis=0)
    spread = np.array([np.median(goal[goal > 0]) if goal.any() else 1.0 for goal in losses.T])
    mix = np.random.default_rng([seed % 2**64, proposal // _PROPOSALS_PER_MIX]).dirichlet(np.ones(len(spread)))
    weighted = losses / spread * mix
    # The maximum reaches hollows of the front that a sum cannot; the sum breaks its ties.
    mixed = iter((1 + 0.2 * (weighted.max(axis=1) + 0.05 * weighted.sum(axis=1))).tolist())
    return [next(mixed) if own else None for own in costs]
