"""An invented compiler with 200 knobs, for a space too large to record. None of its figures is a measurement."""

from __future__ import annotations

import math

import numpy as np

from optroute.comparison.replay import Answer
from optroute.space import Key, Knob, Space

KNOBS, BEST_SPEEDUP = 200, 1.5
NOTE = (
    f"Synthetic: the effects and the build times of these {KNOBS} knobs are invented, and each seed draws its own. "
    "The best trial so far is scored without its noise."
)
_HELPFUL, _HARMFUL, _FAILING, _SLOWING = 8, 16, 4, 6
_NOISE, _BUILD_SECONDS = 0.01, 60.0


class Landscape:
    """Most knobs do nothing. A few values help, two of them only together; more harm, fail or slow the build."""

    best = 1 / BEST_SPEEDUP

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng([seed, KNOBS])
        sizes = rng.choice([2, 2, 2, 3, 5], KNOBS)
        self.space = Space(Knob(f"knob{at:03}", range(size)) for at, size in enumerate(sizes))
        changes = iter([(int(at), int(rng.integers(1, sizes[at]))) for at in rng.permutation(KNOBS)])
        gains = rng.dirichlet(np.full(_HELPFUL, 2.0)) * math.log(BEST_SPEEDUP)
        self._effects = [([next(changes) for _ in range(1 if at else 2)], -gain) for at, gain in enumerate(gains)]
        self._effects += [([next(changes)], loss) for loss in rng.exponential(0.06, _HARMFUL)]
        self._failing = [next(changes) for _ in range(_FAILING)]
        self._slowing = [next(changes) for _ in range(_SLOWING)]

    def answer_to(self, key: Key) -> Answer:
        route = set(enumerate(key))
        seconds = _BUILD_SECONDS * 1.4 ** len(route.intersection(self._slowing)) * self._rng.lognormal(0, 0.1)
        if route.intersection(self._failing):
            return Answer(None, seconds / 2, "build")
        cost = math.exp(sum(effect for changes, effect in self._effects if route.issuperset(changes)))
        return Answer(cost * self._rng.lognormal(0, _NOISE), seconds, true_cost=cost)
