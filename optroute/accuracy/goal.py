"""The user's accuracy goal: how far a score over the whole set may fall below the reference's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.drop import Drop
from optroute.accuracy.metrics import require_alike
from optroute.accuracy.scores import TopClass, UserScore

SCORE = "(score)"
_RUINED = 0.75
"""Of an output's usual size. Zeros, and values that belong to another row, are further off than this."""


@dataclass(frozen=True)
class Goal:
    """As a rule for one sample, it asks only for the right shapes and no NaN. The score comes on top of that."""

    max_drop: float
    score: TopClass | UserScore
    replaces: frozenset[str] = frozenset()
    """The outputs whose own rule gives way if the score reads them."""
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
            try:
                require_alike(sample.outputs[name], sample.reference[name])
            except Mismatch as mismatch:
                raise Mismatch(f"was not taken: output {name!r} {mismatch}") from None
        return Difference(0.0)

    def require_sound(self, sample: Sample) -> None:
        """A sample that was made up for another shape has no score, but must not come out ruined."""
        for name, size in self.sizes.items():
            actual, expected = (side[name].astype(np.float64) for side in (sample.outputs, sample.reference))
            with np.errstate(invalid="ignore"):
                if size_of(actual - expected) > _RUINED * max(size, size_of(expected)):
                    raise Mismatch(f"was not taken: output {name!r} is nothing like its reference")

    def finding(self, drop: Drop, is_final: bool) -> dict[str, Any]:
        """The search goes by the expected drop, and only the held-out rows' own drop decides."""
        error = max(0.0, drop.estimate) if is_final else drop.expected
        passed = drop.meets(self.max_drop) if is_final and self.is_shown else error <= self.max_drop
        figures = {"error": error, "drop": drop.estimate, "low": drop.low, "high": drop.high}
        return {
            "metric": self.score.describe()["metric"],
            "threshold": self.max_drop,
            **{name: float(f"{figure:.4g}") for name, figure in figures.items()},
            "passed": bool(passed),
            "rows": drop.rows,
            "held_out": is_final,
        }


def size_of(tensor: np.ndarray) -> float:
    finite = tensor[np.isfinite(tensor)].astype(np.float64)
    return float(np.sqrt(np.mean(np.square(finite)))) if finite.size else 0.0


def points(share: float) -> str:
    return f"{100 * share + 0.0:.3g}" if abs(share) >= 0.01 else f"{100 * share + 0.0:.2g}"


def drop_text(finding: Mapping[str, Any]) -> str:
    name, goal = finding["metric"], f"against a goal of {points(finding['threshold'])}"
    if not finding["held_out"]:
        return f"the {name} is expected to fall by {points(finding['error'])} points, {goal}, going by {finding['rows']:,} rows"
    is_unproven = not finding["passed"] and finding["drop"] <= finding["threshold"]
    return (
        f"the {name} fell by {points(finding['drop'])} points (95% interval {points(finding['low'])} to "
        f"{points(finding['high'])}) on {finding['rows']:,} held-out rows, {goal}"
        + ", and so few rows cannot rule out twice the goal" * is_unproven
    )
