"""What additive effects leave unexplained: a Gaussian process over a few knobs, a faint one over all, and noise.

Its settings are drawn by a Markov chain that goes on from one proposal to the next, so uncertainty about which knobs
interact turns into variety among proposals.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from optroute.samplers.auto.encoding import Encoding

# Log-normal priors, as the median and the spread of the logarithm.
_WEIGHT = (0.25, 1.0)
_ORDER_WEIGHT = (1.0, 1.0)
_AMPLITUDE = (0.6, 0.8)
"""Were it small, idle knobs' effects would stand in for interactions."""
_NOISE = (0.05, 0.6)
_FAINT = (0.17, 1.2)
"""The amplitude of the effects that are too small to tell apart."""
_GROWTH = (0.04, 0.9)
"""How the noise grows with the distance from the best score. A cliff must not bend the fit near the best."""
_OFFSET_VARIANCE = 9.0
_LEAST_NOISE = 0.003
_MOST_TERMS = 40
_REACH = 0.2
_RESIZES = 0.3
_REMOVALS = 0.35


class InteractionGP:
    """A term says how much a difference in one knob matters: any difference, or one by its distance in rank."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        nominal, ordinal = (
            np.flatnonzero((encoding.sizes > 1) & ~encoding.is_binned),
            np.flatnonzero(encoding.sizes > 2),
        )
        self._knob = np.concatenate([nominal, ordinal])
        self._first_ordinal = len(nominal)
        self._weights: dict[int, float] = {}
        self._medians, self._spreads = np.array([_AMPLITUDE, _NOISE, _GROWTH, _FAINT]).T.copy()
        self._sizes = self._medians.copy()
        self.activity = np.ones(len(encoding.sizes))
        """How likely each knob is to do anything."""
        self.is_exact = False
        """Whether costs repeat exactly."""

    @property
    def noise(self) -> float:
        return float(self._sizes[1])

    @property
    def knobs(self) -> np.ndarray:
        return self._knob[list(self._weights)]

    def expect_noise(self, median: float) -> None:
        self._sizes = self._sizes * [1, median / self._medians[1], 1, 1]
        self._medians[1] = median

    def covariance(self, rows: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """The covariance of timings of these rows, each given by its `excess` above the best."""
        noise = np.diag(self._noise_variances(self._sizes, excess))
        return self.covariance_with(rows)(rows) + noise + _OFFSET_VARIANCE

    def covariance_with(self, known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows to their covariance with each known row, under the settings of this moment."""
        correlation, (amplitude, _, _, faint) = self._correlation_with(known), self._sizes
        nearness = self._nearness_to(known)
        return lambda rows: amplitude**2 * correlation(rows) + faint**2 * nearness(rows)

    def _noise_variances(self, sizes: np.ndarray, excess: np.ndarray) -> np.ndarray:
        return (sizes[1] * (0.1 if self.is_exact else 1) + _LEAST_NOISE) ** 2 + (sizes[2] * excess) ** 2

    def _nearness_to(self, known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Effects too small to tell apart make routes alike by the live knobs on which they agree."""
        levels = self._encoding.levels
        weights = self.activity * (self._encoding.sizes > 1)
        weights = weights / (_REACH * weights.sum() + 1)
        known_levels = levels.met_by(known).T * weights[levels.knob][:, None]
        return lambda rows: np.exp(levels.met_by(rows).astype(float) @ known_levels - weights.sum())

    def _correlation_with(self, known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        nominal, ordinal = np.zeros((2, len(self._encoding.sizes)))
        for term, weight in self._weights.items():
            (nominal if term < self._first_ordinal else ordinal)[self._knob[term]] = weight
        levels = self._encoding.levels[nominal[self._encoding.levels.knob] > 0]
        lines = np.flatnonzero(ordinal)
        stretch = np.append(
            np.sqrt(nominal[levels.knob] / 2), np.sqrt(ordinal[lines]) / (self._encoding.sizes[lines] - 1)
        )

        def embedded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = np.hstack([levels.met_by(rows), rows[:, lines]]) * stretch
            return points, (points**2).sum(axis=1)

        known_points, known_lengths = embedded(known)

        def correlation(rows: np.ndarray) -> np.ndarray:
            points, lengths = embedded(rows)
            return np.exp(points @ (2 * known_points.T) - lengths[:, None] - known_lengths)

        return correlation

    def resample(
        self,
        rows: np.ndarray,
        residuals: np.ndarray,
        excess: np.ndarray,
        additive: np.ndarray,
        chances: np.ndarray,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        """Move the chain on. `additive` is the covariance of the other effects, and `chances` each knob's prior."""

        def likelihood(correlation: np.ndarray, sizes: np.ndarray) -> float:
            covariance = sizes[0] ** 2 * correlation + sizes[3] ** 2 * nearness + additive
            covariance.flat[:: len(rows) + 1] += self._noise_variances(sizes, excess)
            factor, failed = dpotrf(covariance.T, lower=1, clean=0, overwrite_a=1)
            whitened = dtrtrs(factor, residuals, lower=1)[0]
            return -math.inf if failed else -0.5 * whitened @ whitened - np.log(factor.diagonal()).sum()

        chances, additive = chances[self._knob], additive + _OFFSET_VARIANCE
        offered = chances / chances.sum()
        correlation, nearness = self._correlation_with(rows)(rows), self._nearness_to(rows)(rows)
        current = likelihood(correlation, self._sizes)
        for newcomer in rng.choice(len(chances), steps, p=offered).tolist():
            weights, sizes, proposed = self._weights, self._sizes, correlation
            if rng.random() < _RESIZES:
                sizes, log_odds = _resized(sizes, self._medians, self._spreads, rng), 0.0
            else:
                term, weight, log_odds = self._reweighted(newcomer, chances, offered, rng)
                if log_odds == -math.inf:
                    continue
                proposed = correlation * self._factor(rows, term, weight - weights.get(term, 0.0))
                weights = {at: value for at, value in {**weights, term: weight}.items() if value}
            fit = likelihood(proposed, sizes)
            if fit - current + log_odds > -rng.exponential():
                self._weights, self._sizes, correlation, current = weights, sizes, proposed, fit

    def _reweighted(
        self, newcomer: int, chances: np.ndarray, offered: np.ndarray, rng: np.random.Generator
    ) -> tuple[int, float, float]:
        """A term, its new weight, and the log odds of that move before the data are seen."""
        active = list(self._weights)
        removes = rng.random() < _REMOVALS
        if removes and not active:
            return newcomer, 0.0, -math.inf
        term = active[rng.integers(len(active))] if removes else newcomer
        median, spread = _WEIGHT if term < self._first_ordinal else _ORDER_WEIGHT
        birth_odds = chances[term] / (1 - chances[term]) / offered[term] * _REMOVALS / (1 - _REMOVALS)
        if removes:
            return term, 0.0, math.log(len(active) / birth_odds)
        if term in self._weights:
            return term, _nudged(self._weights[term], median, spread, rng), 0.0
        log_odds = math.log(birth_odds / (len(active) + 1)) if len(active) < _MOST_TERMS else -math.inf
        return term, median * math.exp(spread * rng.normal()), log_odds

    def _factor(self, rows: np.ndarray, term: int, weight: float) -> np.ndarray:
        knob = self._knob[term]
        ranks, size = rows[:, knob], self._encoding.sizes[knob]
        gaps = np.arange(size)
        by_gap = np.exp(-weight * (gaps > 0 if term < self._first_ordinal else (gaps / (size - 1)) ** 2))
        return by_gap.take(np.abs(ranks[:, None] - ranks))


def _resized(sizes: np.ndarray, medians: np.ndarray, spreads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    which, sizes = rng.integers(len(sizes)), sizes.copy()
    sizes[which] = _nudged(sizes[which], medians[which], spreads[which], rng)
    return sizes


def _nudged(value: float, median: float, spread: float, rng: np.random.Generator) -> float:
    """A step that leaves the log-normal prior as it is, so that the likelihood alone decides on it."""
    step = 0.15 + 0.45 * rng.random()
    return median * math.exp(math.sqrt(1 - step**2) * math.log(value / median) + step * spread * rng.normal())
