"""An invented compiler with 200 knobs, for a space too large to record. None of its figures is a measurement."""

from __future__ import annotations

import math

import numpy as np

from optroute.comparison.replay import Answer
from optroute.space import Key, Knob, Space

KNOBS = 200
NOTE = (
    f"Synthetic: the effects and the build times of these {KNOBS} knobs are invented, and each seed draws its own. "
    "The best trial so far is scored without its noise."
)
_SLOWING = 6
_NOISE, _BUILD_SECONDS = 0.01, 60.0


class Landscape:
    """Most knobs do nothing. A few values help, and more harm, fail or slow the build.

    Of the gains, `pairs` need two changes at once, and `partners` come only on top of another gain.
    """

    def __init__(
        self,
        seed: int,
        knobs: int = KNOBS,
        helpful: int = 8,
        pairs: int = 1,
        partners: int = 0,
        harmful: int = 16,
        failing: int = 4,
        speedup: float = 1.5,
        usual_loss: float = 0.06,
        slowing: float = 1.4,
    ) -> None:
        self._rng = rng = np.random.default_rng([seed, knobs])
        sizes = rng.choice([2, 2, 2, 3, 5], knobs)
        self.space = Space(Knob(f"knob{at:03}", range(size)) for at, size in enumerate(sizes))
        self.best, self._slowness = 1 / speedup, slowing
        changes = iter([(int(at), int(rng.integers(1, sizes[at]))) for at in rng.permutation(knobs)])
        gains = rng.dirichlet(np.full(helpful, 2.0)) * math.log(speedup)
        self._effects = [([next(changes) for _ in range(1 + (at < pairs))], -gain) for at, gain in enumerate(gains)]
        for at in range(partners):
            self._effects[-1 - at][0].extend(self._effects[at][0])
        self._effects += [([next(changes)], loss) for loss in rng.exponential(usual_loss, harmful)]
        self._failing = [next(changes) for _ in range(failing)]
        self._slowing = [next(changes) for _ in range(_SLOWING)]

    def answer_to(self, key: Key) -> Answer:
        route = set(enumerate(key))
        seconds = (
            _BUILD_SECONDS * self._slowness ** len(route.intersection(self._slowing)) * self._rng.lognormal(0, 0.1)
        )
        if route.intersection(self._failing):
            return Answer(None, seconds / 2, "build")
        cost = math.exp(sum(effect for changes, effect in self._effects if route.issuperset(changes)))
        return Answer(cost * self._rng.lognormal(0, _NOISE), seconds, true_cost=cost)
