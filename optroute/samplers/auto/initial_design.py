"""Proposals before there are enough timings for a model."""

from __future__ import annotations

import numpy as np

from optroute.samplers.auto.models import Models

_DRAWS = 30
_LARGEST = 0.6
_LARGEST_WITH_PRIORS = 0.3
"""Shares of the knobs. Priors mark a space whose default was chosen with care, so that most changes harm."""
_BREADTH = 0.9
_NARROWING = 0.85
_STALENESS = 3.0


def initial_design(models: Models, pending: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best route so far, with a group of changes that are likely to matter and that others have not made."""
    encoding, data = models.encoding, models.data
    base = data.rows[np.argmin(data.scores)] if len(data.rows) else encoding.default
    moves = encoding.levels[~encoding.levels.met_by(base)]
    uses = moves.met_by(np.vstack([data.all_rows, pending])).sum(axis=0)
    appeal = np.log(encoding.priors_of(moves) / np.sqrt(np.bincount(moves.knob)[moves.knob])) - _STALENESS * uses
    appeal += np.nan_to_num(np.log(encoding.chances_of(moves)) @ [1, -2])  # A loss spoils its whole group.
    rows, size = np.repeat(base[None], _DRAWS, axis=0), _group_size(models)
    for row in rows:
        order = np.argsort(-appeal - rng.gumbel(size=len(moves)))
        first_of_knob = np.sort(np.unique(moves.knob[order], return_index=True)[1])
        chosen = moves[order[first_of_knob[: int(size + rng.random())]]]
        row[chosen.knob] = rng.integers(chosen.low, chosen.high + 1)
    return rows


def _group_size(models: Models) -> float:
    """How many knobs to change at once. Each failure narrows the group, unless even the default fails."""
    encoding, data = models.encoding, models.data
    likely = float(np.minimum(encoding.priors, 1)[encoding.sizes > 1].sum())
    if len(data.failed) and not len(data.passed):
        return max(1.5, likely / 2)
    largest = _LARGEST_WITH_PRIORS if np.ptp(encoding.priors) else _LARGEST
    return max(1.5, min(largest * likely, _BREADTH * likely**0.5) * _NARROWING ** len(data.failed))
