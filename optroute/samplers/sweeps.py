"""trtexec's sweeps, in its order, after the default route and without repeats."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History, Observation
from optroute.space import Key, Space
from optroute.space.sweep import MOST_MIXED, MOST_MIXED_FAST, fast_keys, full_keys


class FastSampler(RouteSampler):
    """One knob at a time."""

    fills_space = False

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        return fast_keys(history.space)


class FullSampler(RouteSampler):
    """Every combination."""

    fills_space = False

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        return full_keys(history.space)


class Improvement(NamedTuple):
    """One knob's best value. They sort from the greatest gain, with ties broken as trtexec breaks them."""

    loss: float
    position: int
    text: str
    choice: int


class _TwoPhases(FastSampler):
    """`fast`, and once all of it has been measured, combinations of the knobs that beat the default."""

    @abstractmethod
    def combinations(self, space: Space, improvements: list[Improvement]) -> Iterator[Key]: ...

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        singles = list(fast_keys(history.space))
        yield from singles
        if set(history.pending).isdisjoint(singles) and len(found := _improvements(history, singles)) > 1:
            yield from self.combinations(history.space, found)


class MixedSampler(_TwoPhases):
    def combinations(self, space: Space, improvements: list[Improvement]) -> Iterator[Key]:
        return full_keys(space, {found.position for found in improvements[:MOST_MIXED]})


class MixedFastSampler(_TwoPhases):
    def combinations(self, space: Space, improvements: list[Improvement]) -> Iterator[Key]:
        by_bit = improvements[:MOST_MIXED_FAST][::-1]
        for mask in range(2 ** len(by_bit) - 1, 0, -1):
            if mask.bit_count() > 1:
                chosen = {found.position: found.choice for bit, found in enumerate(by_bit) if mask >> bit & 1}
                yield tuple(chosen.get(position, default) for position, default in enumerate(space.default_key))


def _improvements(history: History, singles: Sequence[Key]) -> list[Improvement]:
    space = history.space
    # A sweep that goes on from trtexec's cache forbids the routes that are in it, and has only its timings of them.
    older = {key: loss for key, loss in _losses(history.prior, space).items() if not space.allows(key)}
    own = _losses(history.observations, space)
    losses = {**older, **own} if own else {}
    best: dict[int, Improvement] = {}
    for key in singles:
        if losses.get(key, 0) < 0:
            position = next(at for at, index in enumerate(key) if index != space.default_key[at])
            found = Improvement(losses[key], position, str(space.knobs[position].values[key[position]]), key[position])
            best[position] = min(found, best.get(position, found))
    return sorted(best.values())


def _losses(observations: Sequence[Observation], space: Space) -> dict[Key, float]:
    """How much worse than the default each route that passed is, as a share of it. Empty if the default failed."""
    costs = {seen.key: seen.cost for seen in observations if seen.cost is not None}
    if (baseline := costs.get(space.default_key)) is None:
        return {}
    return {key: (cost - baseline) / (abs(baseline) or 1) for key, cost in costs.items()}
