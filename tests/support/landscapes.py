"""A synthetic landscape with known effects, for judging a sampler."""

import math
from dataclasses import dataclass, replace

import numpy as np

import optroute
from optroute import Knob, Space


@dataclass(frozen=True)
class Planted:
    """Switches, off by default. Each one in `effects` adds that much to the log latency when on."""

    knobs: int
    effects: dict
    failing: frozenset
    noise: float = 0.01

    @classmethod
    def drawn(cls, seed, knobs=60, helpful=4, harmful=8, failing=3, noise=0.01):
        rng = np.random.default_rng(seed)
        names = [f"k{index}" for index in rng.permutation(knobs)]
        sizes = [*-rng.uniform(0.02, 0.09, helpful), *np.exp(rng.uniform(math.log(0.02), math.log(0.5), harmful))]
        return cls(knobs, dict(zip(names, sizes, strict=False)), frozenset(names[len(sizes) :][:failing]), noise)

    @property
    def space(self):
        return Space(Knob(f"k{index}", [False, True]) for index in range(self.knobs))

    def moved(self, share, seed):
        """A later release, in which each effect and failure has with this chance moved to a knob that did nothing."""
        rng = np.random.default_rng(seed)
        taken = {*self.effects, *self.failing}
        free = iter(rng.permutation([knob.name for knob in self.space if knob.name not in taken]).tolist())
        homes = {name: next(free) if rng.random() < share else name for name in sorted(taken)}
        effects = {homes[name]: size for name, size in self.effects.items()}
        return replace(self, effects=effects, failing=frozenset(homes[name] for name in self.failing))

    def log_latency(self, route):
        return sum(size for name, size in self.effects.items() if route[name])

    def objective(self, seed):
        rng = np.random.default_rng(seed)

        def latency(route):
            if any(route[name] for name in self.failing):
                raise optroute.BuildFailed("this route does not build")
            return math.exp(self.log_latency(route) + self.noise * rng.normal())

        return latency

    def search(self, trials, seed, sampler="auto", **options):
        return optroute.minimize(self.objective([seed, trials]), self.space, sampler, trials, seed, **options)

    def score(self, result):
        """The share of the attainable log speed-up that the recommended route has, without noise."""
        return self.log_latency(result.best.route) / sum(size for size in self.effects.values() if size < 0)
