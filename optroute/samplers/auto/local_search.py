"""Finding the routes on which a function of whole batches of routes is highest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from optroute.samplers.auto.encoding import Encoding

Score = Callable[[np.ndarray], np.ndarray]

_MOST_MOVES = 300
_BATCH = 250
_MUTANTS = 100
_MOST_STARTS = 6
_ROUNDS = 3
_COMBINED_MOVES = 24


def local_search(encoding: Encoding, merit: Score, elite: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All the rows that were looked at on the way up from the elite and its mutants, the best first."""
    rows = np.vstack([elite, mutants(encoding, elite, _MUTANTS, rng)])
    merits = merit(rows)
    searches = int(np.clip(_BATCH // len(encoding.changes), 1, _MOST_STARTS))
    starts = np.vstack([elite[:1], rows[np.argsort(-merits)[: searches - 1]]])
    for _ in range(_ROUNDS + (searches > 1)):
        knobs, ranks = _moves(encoding, starts, rng)
        steps = np.repeat(starts[:, None], knobs.shape[1] + 1, axis=1)
        np.put_along_axis(steps[:, 1:], knobs[..., None], ranks[..., None], axis=2)
        step_merits = merit(np.concatenate(steps)).reshape(searches, -1)
        gains = step_merits[:, 1:] - step_merits[:, :1]
        combined = np.array(
            [
                _combined_moves(*each, _COMBINED_MOVES // searches, rng)
                for each in zip(starts, knobs, ranks, gains, strict=True)
            ]
        )
        reached = np.hstack([steps, combined])
        reached_merits = np.hstack([step_merits, merit(np.concatenate(combined)).reshape(searches, -1)])
        starts = reached[np.arange(searches), reached_merits.argmax(axis=1)]
        rows, merits = np.vstack([rows, *reached]), np.append(merits, reached_merits)
    return rows[np.argsort(-merits, kind="stable")]


def mutants(encoding: Encoding, parents: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Copies of the parents with anything from one knob to all of them drawn afresh."""
    knobs = len(encoding.sizes)
    rates = np.exp(rng.uniform(np.log(1 / knobs), 0, (count, 1)))
    draws = rng.random((count, knobs)) / rates
    fresh = (np.minimum(draws, 1) * encoding.sizes).astype(np.int16)
    return np.where(draws < 1, fresh, parents[rng.integers(len(parents), size=count)])


def _moves(encoding: Encoding, starts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each start, knobs and new ranks for them, in random order."""
    levels = encoding.levels
    others = np.nonzero(~levels.met_by(starts))[1].reshape(len(starts), -1)
    chosen = rng.permuted(others, axis=1)[:, :_MOST_MOVES]
    knobs, ranks = levels.knob[chosen], rng.integers(levels.low[chosen], levels.high[chosen] + 1)
    if len(binned := np.repeat(np.flatnonzero(encoding.is_binned), 4)):
        strides = np.exp(rng.uniform(0, np.log(encoding.sizes[binned] / 8), (len(starts), len(binned)))).astype(int)
        near = np.clip(starts[:, binned] + strides * rng.choice([-1, 1], strides.shape), 0, encoding.sizes[binned] - 1)
        knobs, ranks = np.hstack([knobs, np.broadcast_to(binned, near.shape)]), np.hstack([ranks, near])
    return knobs, ranks.astype(np.int16)


def _combined_moves(
    start: np.ndarray, knobs: np.ndarray, ranks: np.ndarray, gains: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The start with several of its better moves made at once."""
    useful = min(len(gains), max(2, int((gains > 0).sum())))
    order = np.argsort(-gains, kind="stable")[:useful][::-1]  # Of two moves of one knob, the later one stands.
    lengths = 2 * (useful / 2) ** np.linspace(0, 1, count)[:, None]
    pools = np.minimum(lengths * (1 + 2 * rng.random((count, 1)) ** 2), useful)
    which, move = np.nonzero((np.arange(useful)[::-1] < pools) & (rng.random((count, useful)) < lengths / pools))
    rows = np.repeat(start[None], count, axis=0)
    rows[which, knobs[order[move]]] = ranks[order[move]]
    return rows
