"""Choosing among noisy contenders, and then testing the chosen one on timings that took no part in the choice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from optroute.measure.stats import Speedup, log_gain, paired_speedup

Arm = TypeVar("Arm")
Timed = TypeVar("Timed", contravariant=True)

ALPHA = 0.05
_ALPHA_OF_EARLY_LOOKS = {8: 0.02, 16: 0.015}
_MOST_ROUNDS_A_STAGE = 3
_EXACT_PAIRS = 2
_WORTH_PURSUING = 0.4


class OutOfTime(Exception):
    """Raised by a stopwatch that had to cut a timing short."""


class Stopwatch(Protocol[Timed]):
    def time(self, arm: Timed) -> float:
        """A fresh cost. Lower is better."""

    def timings_left(self) -> float: ...


@dataclass(frozen=True)
class Duel:
    """The costs of each arm, round by round. The first arm is the one to beat."""

    costs: list[list[float]]
    alpha: float = ALPHA

    @property
    def rounds(self) -> int:
        return len(self.costs[0])

    def speedup(self, arm: int = 1, over: int = 0) -> Speedup:
        return paired_speedup(self.costs[over], self.costs[arm], self.alpha)


def select(arms: Sequence[Arm], stopwatch: Stopwatch[Arm], timings: float, rng: np.random.Generator) -> Arm:
    """Successive halving in about so many timings. Without enough for one round, the first arm wins."""
    left = list(range(len(arms)))
    losses: dict[int, list[float]] = {arm: [] for arm in left}
    try:
        while len(left) > 1 and timings >= 2:
            left = left[: int(min(timings, len(left)))]
            stages = math.ceil(math.log2(len(left)))
            for _ in range(max(1, round(min(_MOST_ROUNDS_A_STAGE, timings / stages // len(left))))):
                costs = {arm: stopwatch.time(arms[arm]) for arm in rng.permutation(left).tolist()}
                timings -= len(left)
                # Each round is its own yardstick, so drift between rounds cancels.
                yardstick = sorted(costs.values())[(len(left) - 1) // 2]
                for arm, cost in costs.items():
                    losses[arm].append(log_gain(cost, yardstick))
            left = sorted(left, key=lambda arm: _without_worst(losses[arm]))[: math.ceil(len(left) / 2)]
    except OutOfTime:
        pass
    return arms[left[0]]


def duel(arms: Sequence[Arm], stopwatch: Stopwatch[Arm], most_rounds: int, repeats_exactly: bool = False) -> Duel:
    """Time the arms in turn, reversing the order each round, until the second is known to beat the first or not to.

    Looking early spends a part of `ALPHA`, and the last look has the rest, so stopping early does not flatter a gain.
    """
    costs: list[list[float]] = [[] for _ in arms]
    alpha = ALPHA
    while (rounds := len(costs[0])) < most_rounds and stopwatch.timings_left() >= len(arms):
        if repeats_exactly and rounds == _EXACT_PAIRS and all(len(set(own)) == 1 for own in costs):
            break
        if rounds in _ALPHA_OF_EARLY_LOOKS:
            early = Duel(costs, _ALPHA_OF_EARLY_LOOKS[rounds])
            if _is_decided(early.speedup()):
                return early
            alpha -= early.alpha
        try:
            order = range(len(arms))
            timed = {arm: stopwatch.time(arms[arm]) for arm in (reversed(order) if rounds % 2 else order)}
        except OutOfTime:
            break
        for arm, cost in timed.items():
            costs[arm].append(cost)
    return Duel(costs, alpha)


def _is_decided(speedup: Speedup) -> bool:
    """A gain is proven, or is so small beside the noise that more rounds would hardly prove it."""
    return speedup.low > 1 or math.log(speedup.estimate) <= _WORTH_PURSUING * math.log(speedup.high / speedup.low) / 2


def _without_worst(losses: list[float]) -> float:
    """One spike must not put an arm out."""
    return float(np.mean(sorted(losses)[:-1] if len(losses) > 1 else losses))
