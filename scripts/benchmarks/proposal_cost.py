"""The CPU time of one proposal over 215 knobs, on synthetic histories.

Run it from the repository's root: python -m scripts.benchmarks.proposal_cost
"""

import time

import numpy as np

from optroute.samplers import make_sampler
from optroute.samplers.history import History, Observation
from tests.support.landscapes import Planted

LAND = Planted.drawn(0, knobs=215, helpful=7, harmful=20, failing=10)


def observed(key: tuple[int, ...], rng: np.random.Generator) -> Observation:
    route = SPACE.decode(key)
    if any(route[name] for name in LAND.failing):
        return Observation(key, None, "build", 30.0)
    return Observation(key, float(np.exp(LAND.log_latency(route) + 0.01 * rng.normal())), None, rng.uniform(50, 70))


SPACE = LAND.space
for trials in (100, 1000, 5000):
    rng, sampler, seconds = np.random.default_rng(0), make_sampler("auto", 0), []
    keys = [SPACE.default_key, *map(tuple, (rng.random((trials - 1, len(SPACE))) < 0.05).astype(int).tolist())]
    seen = [observed(key, rng) for key in keys]
    for _ in range(6):
        started = time.process_time()
        key = sampler.propose(History(SPACE, seen, seconds_left=1e5))
        seconds.append(time.process_time() - started)
        seen.append(observed(key, rng))
    print(f"{trials:5} trials: {seconds[0]:.2f} s after a resume, then {np.median(seconds[1:]):.2f} s")
