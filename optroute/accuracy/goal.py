"""The user's accuracy goal: how far a score over the whole set may fall below the reference's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.metrics import require_alike, require_finite
from optroute.accuracy.scores import TopClass, UserScore

SCORE = "(score)"
_FIRST_LOOK = 64
"""The rows after which a trial's check may first end. Each later look has twice as many."""
_CLEARLY_OUT = 4.0
"""An expected drop of this many times the goal ends a trial's check."""
_EXACT, _RUINED = 0.002, 0.75
"""Errors, as shares of an output's usual size. Zeros, and values that belong to another row, count as ruined."""


@dataclass(frozen=True)
class Goal:
    """As a rule for one sample, it asks only for the right shapes and no NaN. The score comes on top of that."""

    max_drop: float
    score: TopClass | UserScore
    replaces: frozenset[str] = frozenset()
    """The outputs whose own rule gives way if the score reads them."""
    any_length: frozenset[str] = frozenset()
    """The outputs whose size depends on the data, such as a detector's. Another size is no wrong shape there."""
    sizes: Mapping[str, float] = field(default_factory=dict)
    """Each output that the score reads, with the root mean square of its references. The set-up finds them."""
    is_shown: bool = True
    """False where the set or the score could not show the goal. Each output then keeps its own rule as well."""

    @property
    def outputs(self) -> list[str]:
        return list(self.sizes)

    def describe(self) -> dict[str, Any]:
        return {**self.score.describe(), "threshold": self.max_drop, "outputs": self.outputs, "shown": self.is_shown}

    def compare(self, sample: Sample) -> Difference:
        for name in self.outputs:
            actual, expected = sample.outputs[name], sample.reference[name]
            is_resized = name in self.any_length and actual.ndim == expected.ndim and actual.shape != expected.shape
            try:
                (require_finite if is_resized else require_alike)(actual, expected)
            except Mismatch as mismatch:
                raise Mismatch(f"was not taken: output {name!r} {mismatch}") from None
        return Difference(0.0)


class Scoring:
    """The goal as the rule of one check. It scores the samples of one role as they pass through."""

    def __init__(self, goal: Goal, role: str) -> None:
        self._goal, self._role, self._tally = goal, role, goal.score.tally()
        # On fewer rows than this, one changed answer could make a good route look clearly out.
        self._next_look, self._is_exact = max(_FIRST_LOOK, 0.5 / goal.max_drop), True
        self.outputs, self.describe = goal.outputs, goal.describe

    def compare(self, sample: Sample) -> Difference:
        self._goal.compare(sample)
        if sample.role == self._role:
            if counted := sample.for_a_score():
                self._tally.add(counted, counted.labels)
            self._is_exact &= all(self._error(sample, name) < _EXACT for name in self.outputs)
        elif sample.role == "range" and (ruined := [name for name in self.outputs if self._is_ruined(sample, name)]):
            # A sample that was made up for another shape has no score, so this is all that can be asked of it.
            raise Mismatch(f"was not taken: output {ruined[0]!r} is nothing like its reference")
        return Difference(0.0)

    def is_decided(self, may_pass: bool) -> bool:
        """Whether a trial is clearly out, or has hardly any error. A finalist sees every row."""
        if self._role != "search" or self._tally.rows < self._next_look:
            return False
        self._next_look = 2 * self._tally.rows
        return (may_pass and self._is_exact) or (self.check()["error"] or 0) > _CLEARLY_OUT * self._goal.max_drop

    def check(self) -> dict[str, Any]:
        """The search goes by the expected drop, and only the held-out rows' own drop decides."""
        goal, is_final = self._goal, self._role == "held-out"
        check = {"metric": goal.describe()["metric"], "threshold": goal.max_drop, "sample": None}
        try:
            drop = self._tally.drop()
        except Mismatch as mismatch:
            return {**check, "error": None, "passed": False, "problem": str(mismatch)}
        error = max(0.0, drop.estimate) if is_final else drop.expected
        passed = drop.meets(goal.max_drop) if is_final and goal.is_shown else error <= goal.max_drop
        figures = {"error": error, "drop": drop.estimate, "low": drop.low, "high": drop.high}
        rounded = {name: float(f"{figure:.4g}") for name, figure in figures.items()}
        return {**check, **rounded, "passed": bool(passed), "rows": drop.rows, "held_out": is_final}

    def _is_ruined(self, sample: Sample, name: str) -> bool:
        return name not in self._goal.any_length and self._error(sample, name) > _RUINED

    def _error(self, sample: Sample, name: str) -> float:
        actual, expected = (side[name].astype(np.float64) for side in (sample.outputs, sample.reference))
        if actual.shape != expected.shape:
            return math.inf
        with np.errstate(invalid="ignore"):
            return size_of(actual - expected) / (max(self._goal.sizes[name], size_of(expected)) or 1)


def size_of(tensor: np.ndarray) -> float:
    finite = tensor[np.isfinite(tensor)].astype(np.float64)
    return float(np.sqrt(np.mean(np.square(finite)))) if finite.size else 0.0


def points(share: float) -> str:
    return f"{_in_points(share)} point{'' if share == 0.01 else 's'}"


def drop_text(check: Mapping[str, Any]) -> str:
    name, goal, rows = check["metric"], f"against a goal of {_in_points(check['threshold'])}", check["rows"]
    if not check["held_out"]:
        return f"the {name} is expected to fall by {points(check['error'])}, {goal}, going by {rows:,} rows"
    is_unproven = not check["passed"] and check["drop"] <= check["threshold"]
    return (
        f"the drop in {name} was {points(check['drop'])} (95% interval {_in_points(check['low'])} to "
        f"{_in_points(check['high'])}) on {rows:,} held-out rows, {goal}"
        + ", and so few rows cannot rule out twice the goal"
        * is_unproven
    )


def _in_points(share: float) -> str:
    return f"{round(100 * share, 2) + 0.0:g}"
