"""Choosing among noisy candidates, and then testing the chosen one on timings that took no part in the choice."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from optroute.measure.stats import Speedup, log_gain, paired_speedup

Arm = TypeVar("Arm")
Timed = TypeVar("Timed", contravariant=True)

ALPHA = 0.05
USUAL_MIN_GAIN = 0.01
QUICK_LOOK = 4
"""The round of a look that only a plain case passes. It is taken where the time that it saves has another use."""
FAIR_ROUNDS = 6
"""The fewest rounds after which a gain that is still unproved counts as none."""
FIRST_LOOK = 8
"""The fewest rounds in which ranks can prove a gain at an early look."""
_ALPHA_OF_EARLY_LOOKS = {QUICK_LOOK: 0.004, FIRST_LOOK: 0.016, 16: 0.012}
_MOST_ROUNDS_A_STAGE = 3
_EXACT_PAIRS = 2
_SPIKE = math.log(1.25)
_HOPELESS_SCORE = 0.5


class OutOfTime(Exception):
    """Raised by a timer that had to cut a timing short."""


class ArmTimer(Protocol[Timed]):
    def time(self, arm: Timed) -> float:
        """A fresh cost. Lower is better."""

    def timings_left(self) -> float: ...


@dataclass(frozen=True)
class PairedTest:
    """The costs of each arm, round by round. The first arm is the one to beat, and the second challenges it."""

    costs: list[list[float]]
    alpha: float = ALPHA
    min_gain: float | None = 0.0
    """The least estimated gain that wins, as a share. None for the usual one."""
    ended_early: bool = False
    """Whether the answer was clear before the rounds or the time ran out."""

    @property
    def rounds(self) -> int:
        return len(self.costs[0])

    def speedup(self, arm: int = 1, over: int = 0) -> Speedup:
        """One arm's gain over another, from the rounds that both took part in.

        Only the first two arms decide when to stop, and so pay for the looks.
        """
        rounds = min(len(self.costs[over]), len(self.costs[arm]))
        alpha = self.alpha if {arm, over} == {0, 1} else ALPHA
        return paired_speedup(self.costs[over][:rounds], self.costs[arm][:rounds], alpha)

    @property
    def required_gain(self) -> float:
        """`min_gain` as it applies here. Costs that repeat exactly need none, unless one was asked for."""
        if self.min_gain is not None:
            return self.min_gain
        return 0.0 if self.rounds > 1 and all(len(set(own)) == 1 for own in self.costs[:2]) else USUAL_MIN_GAIN

    @property
    def is_won(self) -> bool:
        speedup = self.speedup()
        return speedup.low > 1 and speedup.estimate >= 1 + self.required_gain


def successive_halving(
    arms: Sequence[Arm], first: Sequence[float], timer: ArmTimer[Arm], timings: float, rng: np.random.Generator
) -> Arm:
    """Successive halving in at most so many timings, given a `first` cost of each arm."""
    losses: dict[int, list[float]] = {arm: [] for arm in range(len(arms))}

    def score(costs: dict[int, float]) -> None:
        # Each round is its own yardstick, so drift between rounds cancels.
        yardstick = sorted(costs.values())[(len(costs) - 1) // 2]
        for arm, cost in costs.items():
            losses[arm].append(log_gain(cost, yardstick))

    def ranked(some: list[int]) -> list[int]:
        return sorted(some, key=lambda arm: _without_spikes(losses[arm]))

    score(dict(enumerate(first)))
    left = ranked(list(losses))
    try:
        while len(left) > 1 and timings >= 2:
            left = left[: int(min(timings, len(left)))]
            stages = math.ceil(math.log2(len(left)))
            for _ in range(max(1, int(min(_MOST_ROUNDS_A_STAGE, timings / stages / len(left))))):
                score({arm: timer.time(arms[arm]) for arm in rng.permutation(left).tolist()})
                timings -= len(left)
            left = ranked(left)[: math.ceil(len(left) / 2)]
    except OutOfTime:
        pass
    return arms[ranked(left)[0]]


def sequential_paired_test(
    arms: Sequence[Arm],
    timer: ArmTimer[Arm],
    most_rounds: int,
    repeats_exactly: bool = False,
    *,
    min_gain: float | None = 0.0,
    alpha: float = ALPHA,
    is_hurried: bool = False,
) -> PairedTest:
    """Time the arms in turn, reversing the order each round, until the second is known to beat the first or not to.

    Looking early spends a part of `alpha`, and the last look has the rest, so stopping early does not flatter a gain.
    Any further arms take part only while the first two can spare the time.
    """
    costs: list[list[float]] = [[] for _ in arms]
    test, playing = PairedTest(costs, alpha, min_gain), len(arms)
    looks = {at: own * alpha / ALPHA for at, own in _ALPHA_OF_EARLY_LOOKS.items() if is_hurried or at != QUICK_LOOK}
    while (rounds := test.rounds) < most_rounds:
        if repeats_exactly and rounds == _EXACT_PAIRS and all(len(set(own)) <= 1 for own in costs):
            return replace(test, ended_early=True)
        if (left := timer.timings_left()) < 2:
            return replace(test, ended_early=rounds >= QUICK_LOOK - 1 and _is_hopeless(test))
        if rounds in looks:
            early = replace(test, alpha=looks[rounds], ended_early=True)
            if early.is_won or _is_hopeless(early):
                return early
            test = replace(test, alpha=test.alpha - early.alpha)
        next_look = (
            _EXACT_PAIRS if repeats_exactly else next((at for at in looks if rounds < at <= FIRST_LOOK), most_rounds)
        )
        if left - playing < 2 * (next_look - rounds - 1):
            playing = 2
        try:
            order = range(playing)
            timed = {arm: timer.time(arms[arm]) for arm in (reversed(order) if rounds % 2 else order)}
        except OutOfTime:
            break
        for arm, cost in timed.items():
            costs[arm].append(cost)
    return test


def _is_hopeless(early: PairedTest) -> bool:
    """The gain is below the required one, or so small beside the noise that more rounds would hardly prove it."""
    gains = np.array([log_gain(*pair) for pair in zip(*early.costs[:2], strict=True)])
    centre = np.median(gains)
    spread = 1.4826 * np.median(np.abs(gains - centre))  # Spikes move neither figure.
    noise = _HOPELESS_SCORE * spread / math.sqrt(early.rounds)
    gain = max(centre, math.log(early.speedup().estimate))
    return bool(gain <= math.log1p(early.required_gain) - noise or (early.rounds >= FIRST_LOOK and gain <= noise))


def _without_spikes(losses: list[float]) -> float:
    """A spike must not put an arm out."""
    usual = statistics.median_low(losses)
    return statistics.fmean(loss for loss in losses if loss <= usual + _SPIKE)
