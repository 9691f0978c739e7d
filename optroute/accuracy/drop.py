"""How far a score falls below the reference's on the same rows, with what that proves about unseen rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_Z, _T_OF_GROUPS = 1.96, 2.262
GROUPS = 10
"""The jackknife leaves out one of so many groups of rows at a time. The t above is for nine degrees of freedom."""
_ROWS_PER_GOAL = {False: 8, True: 12}
"""Without labels and with them, where changed answers are taken to be up to three times the net drop."""


class Drop(NamedTuple):
    """All but `rows` are in the score's own unit, so 0.01 is one point."""

    estimate: float
    low: float
    high: float
    rows: int
    expected: float = 0.0
    """A smoother estimate, which steers the search and proves nothing."""

    def expecting(self, expected: float) -> Drop:
        """What the rows have ruled out is not expected, and neither is a gain."""
        return self._replace(expected=max(0.0, self.low, min(expected, self.high)))

    def meets(self, goal: float) -> bool:
        """The measured drop is within the goal, and its 95% interval rules out twice the goal."""
        return self.estimate <= goal * (1 + 1e-9) and self.high < 2 * goal


def rows_needed(goal: float, has_labels: bool) -> int:
    """On so many rows, a true drop of half the goal meets it nine times in ten."""
    return math.ceil(round(_ROWS_PER_GOAL[has_labels] / goal, 6))


def can_show(goal: float, rows: int) -> bool:
    """Whether outputs that change no answer would meet the goal."""
    return of_counts(0, 0, rows, rows).meets(goal)


def mean_loss(measured: float, deviation: float) -> float:
    """The mean of a loss that was measured with normal noise, and that cannot be below zero.

    Errors turn answers right as well as wrong, so by luck a large error can seem to cost nothing.
    """
    if not deviation:
        return measured
    z = max(measured / deviation, -30.0)  # Further out, both terms underflow.
    return deviation * (z + math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2)))


def of_counts(lost: float, gained: float, answers: float, rows: int) -> Drop:
    """Of the answers that turned wrong and right. The interval is Tango's, which holds for few such answers."""

    def is_plausible(drop: float) -> bool:
        slope = (2 * answers - lost + gained) * drop - lost - gained
        root = math.sqrt(max(0.0, slope**2 + 8 * answers * gained * drop * (1 - drop)))
        variance = answers * ((root - slope) / (2 * answers) + drop * (1 - drop))
        return (lost - gained - answers * drop) ** 2 <= _Z**2 * variance

    estimate, ends = (lost - gained) / answers, []
    for outside in (-1.0, 1.0):
        inside = estimate
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        ends.append(inside)
    return Drop(estimate, ends[0], ends[1], rows)


def of_jackknife(estimate: float, without_each_group: Sequence[float], rows: int) -> Drop:
    """For any score. A change that is too rare to have been seen widens the interval, as one row each way would."""
    variance = (len(without_each_group) - 1) * np.var(without_each_group)
    half_width = math.sqrt(_T_OF_GROUPS**2 * variance + (_Z**2 / rows) ** 2)
    return Drop(estimate, estimate - half_width, estimate + half_width, rows)
