"""The gain of one thing over another from paired timings, and the quantiles of mixed traffic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Speedup:
    """A ratio with its interval. Above 1 is better than the default."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.3f}× (95% interval {self.low:.3f} to {self.high:.3f})"


NO_SPEEDUP = Speedup(1.0, 1.0, 1.0)
_UNBOUNDED = math.log(1000)  # JSON has no infinity.
_ROUNDING = 1e-12


def mixture_quantile(samples: Sequence[Sequence[float]], weights: Sequence[float], share: float) -> float:
    """The least value that this share of a mixture stays within. For one sample it is NumPy's quantile."""
    parts = [(np.sort(sample), np.linspace(0, 1, len(sample))) for sample in samples]
    low, high = min(values[0] for values, _ in parts), max(values[-1] for values, _ in parts)
    while low < (middle := (low + high) / 2) < high:
        within = np.average([np.interp(middle, *part, left=0, right=1) for part in parts], weights=weights)
        low, high = (low, middle) if within >= share - _ROUNDING else (middle, high)
    return float(high)


def log_gain(before: float, after: float) -> float:
    """How much lower a cost became. Where zero or a change of sign leaves no ratio, the relative difference."""
    if before * after > 0:
        return math.log(before / after) if before > 0 else math.log(after / before)
    return 0.0 if before == after else (before - after) / max(abs(before), abs(after))


def paired_speedup(before: Sequence[float], after: Sequence[float], alpha: float = 0.05) -> Speedup:
    """The Hodges-Lehmann estimate with Wilcoxon's exact two-sided interval, which a rare spike does not move.

    With too few pairs for ranks to reach `alpha`, it is Student's interval.
    """
    gains = np.array([log_gain(*pair) for pair in zip(before, after, strict=True)])
    rows, columns = np.triu_indices(len(gains))
    averages = np.sort((gains[rows] + gains[columns]) / 2)
    if outside := int(np.searchsorted(_signed_rank_cdf(len(gains)), alpha / 2, side="right")):
        bounds = float(np.median(averages)), averages[outside - 1], averages[-outside]
    else:
        centre, half_width = float(gains.mean()), _student_half_width(gains, alpha)
        bounds = centre, centre - half_width, centre + half_width
    return Speedup(*map(math.exp, bounds))


def _student_half_width(gains: np.ndarray, alpha: float) -> float:
    from scipy.special import stdtrit

    if len(gains) < 2:
        return _UNBOUNDED + abs(float(gains[0]))
    return min(_UNBOUNDED, float(stdtrit(len(gains) - 1, 1 - alpha / 2) * gains.std(ddof=1) / math.sqrt(len(gains))))


@cache
def _signed_rank_cdf(pairs: int) -> np.ndarray:
    chances = np.ones(1)
    for rank in range(1, pairs + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return np.cumsum(chances)
