"""Proposals before there are enough timings for a model."""

from __future__ import annotations

import numpy as np

from optroute.samplers.auto.models import Models

_DRAWS = 30
_LARGEST = 0.6
_LARGEST_WITH_PRIORS = 0.3
"""Shares of the knobs. Priors mark a space whose default was chosen with care, so that most changes harm."""
_BREADTH = 0.65
_NARROWING = 0.85
_STALENESS = 3.0
_MOST_RISK = 0.1
"""The most that a group's stated chances of a loss add up to."""


def initial_design(models: Models, pending: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best route so far, with a group of changes that are likely to matter and that others have not made."""
    encoding, data = models.encoding, models.data
    base = data.rows[np.argmin(data.scores)] if len(data.rows) else encoding.default
    moves = encoding.levels[~encoding.levels.met_by(base)]
    uses = moves.met_by(np.vstack([data.all_rows, pending])).sum(axis=0)
    appeal = np.log(encoding.priors_of(moves) / np.sqrt(np.bincount(moves.knob)[moves.knob])) - _STALENESS * uses
    chances = encoding.chances_of(moves)
    appeal += np.nan_to_num(np.log(chances) @ [1, -2])  # A loss spoils its whole group.
    rows, size = np.repeat(base[None], _DRAWS, axis=0), _group_size(models)
    for row in rows:
        order = np.argsort(-appeal - rng.gumbel(size=len(moves)))
        first_of_knob = np.sort(np.unique(moves.knob[order], return_index=True)[1])
        group = order[first_of_knob[: int(size + rng.random())]]
        chosen = moves[group[: max(1, np.sum(np.nancumsum(chances[group, 1]) < _MOST_RISK))]]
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
