"""CatCMA, the form of CMA-ES that learns a distribution over each categorical knob."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from cmaes import CatCMAwM

from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History, scores
from optroute.space import Key

_POPULATION = 8
_ASKS = 50


class CmaSampler(RouteSampler):
    """The distribution is replayed from the history, so it survives a resume."""

    def candidates(self, history: History, rng: np.random.Generator) -> Iterator[Key]:
        sizes = np.array([len(knob.values) for knob in history.space])
        free = np.flatnonzero(sizes > 1)
        if not len(free):
            return
        optimiser = CatCMAwM(c_space=sizes[free].tolist(), population_size=_POPULATION, seed=int(rng.integers(2**31)))
        values = np.nan_to_num(scores(history.observations), nan=np.inf)
        one_hot = np.eye(sizes.max(), dtype=bool)
        told = [
            (CatCMAwM.Solution(c=one_hot[np.array(seen.key)[free]]), float(value))
            for seen, value in zip(history.observations, values, strict=True)
        ]
        for end in range(_POPULATION, len(told) + 1, _POPULATION):
            optimiser.tell(told[end - _POPULATION : end])
        for _ in range(_ASKS):
            key = np.zeros(len(sizes), dtype=int)
            key[free] = np.argmax(optimiser.ask().c, axis=1)
            yield tuple(key.tolist())
