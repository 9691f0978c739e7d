"""CatCMA, the form of CMA-ES that learns a distribution over each categorical knob."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from cmaes import CatCMAwM

from optroute.samplers.base import RouteSampler, any_far, around_default
from optroute.samplers.history import History, Observation
from optroute.space import Key, Knob

_POPULATION = 8
_ASKS = 50
_SPREAD = 4.0


class CmaSampler(RouteSampler):
    """The distribution is replayed from the history, so it survives a resume. A failure ranks last."""

    _knobs: Sequence[Knob] | None = None
    _told: Sequence[Observation] = ()

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        sizes = np.array([len(knob.values) for knob in history.space])
        free = np.flatnonzero(sizes > 1)
        if len(history.observations) < _POPULATION or not len(free):
            yield from around_default(history, rng)
            return
        if self._knobs != history.space.knobs or not history.continues(self._told):
            self._knobs, self._told = history.space.knobs, ()
            passed = (seen.key for seen in history.observations[:_POPULATION] if seen.cost is not None)
            spread = 1.0 if any_far(history.space, passed) else min(1.0, _SPREAD / len(free) ** 0.5)
            self._optimiser = _centred(sizes[free], np.array(history.space.default_key)[free], spread, rng)
        for end in range(len(self._told) + _POPULATION, len(history.observations) + 1, _POPULATION):
            generation = history.observations[end - _POPULATION : end]
            self._told = (*self._told, *generation)
            if any(seen.cost is not None for seen in generation):
                self._optimiser.tell([_result(seen, free, sizes.max()) for seen in generation])
        for _ in range(_ASKS):
            key = np.zeros(len(sizes), dtype=int)
            key[free] = np.argmax(self._optimiser.ask().c, axis=1)
            yield tuple(key.tolist())


def _centred(sizes: np.ndarray, defaults: np.ndarray, spread: float, rng: np.random.Generator) -> CatCMAwM:
    """A distribution that is uniform by the share `spread`, and otherwise the default route."""
    values = np.arange(sizes.max())
    chances = spread * (values < sizes[:, None]) / sizes[:, None] + (1 - spread) * (values == defaults[:, None])
    seed = int(rng.integers(2**31))
    return CatCMAwM(c_space=sizes.tolist(), cat_param=chances, population_size=_POPULATION, seed=seed)


def _result(seen: Observation, free: np.ndarray, width: int) -> tuple[CatCMAwM.Solution, float]:
    one_hot = np.array(seen.key)[free, None] == np.arange(width)
    return CatCMAwM.Solution(c=one_hot), np.inf if seen.cost is None else seen.cost
