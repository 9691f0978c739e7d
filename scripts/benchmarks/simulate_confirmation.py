"""How often the confirmation says `faster`, in seeded synthetic studies.

    python scripts/benchmarks/simulate_confirmation.py [--studies 1000] [--spikes 0.02]

Every timing has 2% noise, a rare threefold spike, and a drift of 10% that rises, falls, swings or jumps.
"""

from __future__ import annotations

import argparse
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import optroute
from optroute.measure.paired_test import sequential_paired_test, successive_halving
from optroute.measure.stats import Speedup

NOISE, DRIFT, SPIKE, GAIN = 0.02, 0.10, 3.0, 1.05
TRIALS = 100


class Machine:
    """A synthetic device. Its drift runs its course within `span` timings."""

    def __init__(self, seed: int, spikes: float, span: int, most: float = math.inf) -> None:
        self.rng = np.random.default_rng(seed)
        self.timings = 0
        self._spikes, self._span, self._most = spikes, span, most
        self._pattern, self._turn = seed % 4, self.rng.uniform()

    def time(self, true_cost: float) -> float:
        progress = min(1.0, self.timings / self._span)
        swing = (1 + math.sin(2 * math.pi * (2 * progress + self._turn))) / 2
        drift = DRIFT * (progress, 1 - progress, swing, progress > self._turn)[self._pattern]
        self.timings += 1
        spike = SPIKE if self.rng.uniform() < self._spikes else 1
        return true_cost * (1 + drift) * (1 + NOISE * self.rng.normal()) * spike

    def timings_left(self) -> float:
        return self._most - self.timings


@dataclass(frozen=True)
class Ending:
    faster: bool
    covers_truth: bool
    """Whether the interval of the finalist that was judged holds its true speed-up."""
    timings: int


def whole_study(is_good: Callable[[int, int], bool], gain: float, spikes: float, seed: int) -> Ending:
    """`minimize` with its confirmation. The search tries each of its routes once."""
    machine = Machine(seed, spikes, span=TRIALS)
    planted = int(machine.rng.integers(1, TRIALS))

    def speedup_of(route: dict[str, int]) -> float:
        return gain if is_good(route["route"], planted) else 1.0

    space = optroute.Space([optroute.Knob("route", list(range(TRIALS)), default=0)])
    result = optroute.minimize(
        lambda route: machine.time(1 / speedup_of(route)), space, "random", TRIALS, seed, confirm=True
    )
    judged = result.record["confirmation"]["challenger"]
    covers = judged is None or _holds(Speedup(**judged["speedup"]), speedup_of(judged["changes"]))
    return Ending(result.verdict == "faster", covers, machine.timings - TRIALS)


def last_stage(timings: int, gain: float, spikes: float, seed: int) -> Ending:
    """Three finalists of which one has the gain, where each timing is a process and there are only so many."""
    machine = Machine(seed, spikes, span=timings, most=timings)
    finalists = machine.rng.permutation([1 / gain, 1.0, 1.0]).tolist()
    first = [machine.time(cost) for cost in finalists]
    challenger = successive_halving(finalists, first, machine, 0.65 * (machine.timings_left() - 16), machine.rng)
    test = sequential_paired_test([1.0, challenger], machine, most_rounds=24, min_gain=None, is_hurried=True)
    return Ending(test.is_won, _holds(test.speedup(), 1 / challenger), machine.timings)


def _holds(speedup: Speedup, truth: float) -> bool:
    return speedup.low <= truth <= speedup.high


SCENARIOS = {
    "100 equal routes": partial(whole_study, lambda route, planted: False, 1.0),
    "a quarter of 100 routes gain 5%": partial(whole_study, lambda route, planted: route % 4 == 1, GAIN),
    "100 routes that gain 0.5%": partial(whole_study, lambda route, planted: route > 0, 1.005),
    "one of 100 routes gains 5%": partial(whole_study, lambda route, planted: route == planted, GAIN),
    **{
        f"{name}, at most {timings} timings": partial(last_stage, timings, gain)
        for timings in (70, 36)
        for name, gain in (("3 equal finalists", 1.0), ("one of 3 finalists gains 5%", GAIN))
    },
}


def simulate(scenario: str, studies: int, spikes: float = 0.02) -> list[Ending]:
    return [SCENARIOS[scenario](spikes, seed) for seed in range(studies)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=1000, help="for each scenario")
    parser.add_argument("--spikes", type=float, default=0.02, help="the share of timings that spike")
    arguments = parser.parse_args()
    logging.getLogger("optroute").setLevel(logging.ERROR)
    print(f"{'':52}{'faster':>8}{'interval holds':>16}{'mean timings':>14}")
    for scenario in SCENARIOS:
        endings = simulate(scenario, arguments.studies, arguments.spikes)
        faster, covered, timings = np.mean([(e.faster, e.covers_truth, e.timings) for e in endings], axis=0)
        print(f"{scenario:52}{faster:8.1%}{covered:16.1%}{timings:14.0f}", flush=True)


if __name__ == "__main__":
    main()
