"""Additive effects of which most are zero, by collapsed Gibbs sampling.

Each effect is of one kind: nothing, or a gain or a loss of about some size. A chain holds a kind for every effect, and
so one explanation of the scores, with the exact sizes integrated out. Several chains keep rival explanations apart,
such as which of a route's changes made it slow. One normal distribution would blur them into a small loss for each.

A step takes one effect out of a chain and draws its successor from all effects at once, so that the blame for a slow
route passes from one change to another without a state between them that explains nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

SIZES = np.outer([-1, 1], 0.1 * 3.0 ** np.arange(6)).ravel()
"""The kinds of effect, after kind 0, which is no effect. Below zero is a gain."""
_WIDTH = 0.55
"""The standard deviation of a kind's sizes, as a share of their mean."""
_EMPTY_SLOTS = 5
_MOST_STEPS = 30
_MOST_CANDIDATES = 250


@dataclass(frozen=True)
class Prior:
    odds: np.ndarray
    """For each effect, the odds of each of the `SIZES` against no effect."""
    unit: float

    @property
    def means(self) -> np.ndarray:
        return np.append(0.0, self.unit * SIZES)

    @property
    def chances(self) -> np.ndarray:
        return self.odds / (1 + self.odds.sum(axis=1, keepdims=True))

    def __getitem__(self, effects: np.ndarray) -> Prior:
        return Prior(self.odds[effects], self.unit)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A row of sizes for each effect. They are stratified, so that a rare kind gets its share in every row."""
        shares = self.chances.cumsum(axis=1)
        ends = (shares * count + rng.random((len(shares), 1))).astype(int)
        counts = np.diff(np.minimum(ends, count), axis=1, prepend=0, append=count).ravel()
        sizes = np.repeat(np.tile(np.roll(self.means, -1), len(shares)), counts)
        some = np.flatnonzero(sizes)
        sizes[some] *= 1 + _WIDTH * rng.normal(size=len(some))
        return rng.permuted(sizes.reshape(-1, count), axis=1)

    def updated(self, leverages: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Bayes factor of each size, chain and effect, as an exponent and a divisor."""
        means = self.means[1:]
        variances = (_WIDTH * means) ** 2
        terms = np.array([slopes**2, slopes, np.maximum(leverages, 0)], np.float32).reshape(3, -1)
        exponents = np.column_stack([variances / 2, means, -(means**2) / 2]).astype(np.float32) @ terms
        widening = variances.astype(np.float32)[:, None] * terms[2]
        widening += 1
        exponents /= widening
        return exponents.reshape(len(means), *slopes.shape), np.sqrt(widening).reshape(len(means), *slopes.shape)


class Chains:
    """Regressions of `scores` on the columns of `features`, which are whitened, so that the rest is unit noise.

    `kinds` has one row for each chain and one column for each effect.
    """

    def __init__(self, prior: Prior, kinds: np.ndarray, features: np.ndarray, scores: np.ndarray) -> None:
        self.kinds, self._prior, self._features, self._scores = kinds, prior, features, scores
        self._chains = np.arange(len(kinds))[:, None]
        self._slots = np.argsort(kinds == 0, axis=1, kind="stable")[:, : max(1, (kinds > 0).sum(axis=1).max())]
        self._means = prior.means[kinds[self._chains, self._slots]]
        columns = features.T[self._slots]
        spread = columns * (_WIDTH * self._means[..., None])
        grams = spread @ spread.transpose(0, 2, 1) + np.eye(spread.shape[1])
        self._roots = np.array([whitener(gram) for gram in grams])
        self._explained = self._roots @ spread
        """Each chain's precision of the scores is the identity less the square of this."""
        residuals = scores - (self._means[:, None] @ columns)[:, 0]
        self._surprises = self._explained @ residuals[..., None]
        self._slopes = (residuals - (self._surprises * self._explained).sum(axis=1)) @ features
        shared = (self._explained.reshape(-1, len(scores)) @ features).reshape(len(kinds), spread.shape[1], -1)
        self._leverages = (features**2).sum(axis=0) - np.einsum("csf,csf->cf", shared, shared)

    def advanced(self, rng: np.random.Generator) -> Chains:
        """Effects that a chain has are drawn again before new ones, which would only cancel a refuted one."""
        appeal = np.log(self._prior.odds.sum(axis=1) + 1e-30) + rng.gumbel(size=self.kinds.shape[1])
        appeal += (self._slopes**2 / np.maximum(self._leverages, 1e-6)).max(axis=0) / 2
        held = self.kinds.any(axis=0)
        among = np.argsort(np.where(held, -np.inf, -appeal))[: max(_MOST_CANDIDATES, held.sum() + _MOST_STEPS)]
        kinds = self.kinds.copy()
        scan = _Scan(self._features[:, among], self._explained, self._leverages[:, among], self._slopes[:, among])
        kinds[:, among] = scan.run(self._prior[among], kinds[:, among], rng)
        return Chains(self._prior, kinds, self._features, self._scores)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The sizes of the effects, with `count` columns from each chain."""
        noise = rng.normal(size=(*self._slots.shape, count))
        sizes = self._means[..., None] * (1 + _WIDTH * self._roots.transpose(0, 2, 1) @ (self._surprises + noise))
        draws = np.zeros((self.kinds.shape[1], len(self.kinds), count))
        draws[self._slots, self._chains] = sizes
        return draws.reshape(len(draws), -1)

    def gain_chances(self) -> np.ndarray:
        """For each effect and size, the chance of a gain that the chains lack. Most are too low to show in draws."""
        exponents, divisors = (part[SIZES < 0] for part in self._prior.updated(self._leverages, self._slopes))
        odds = self._prior.odds.T[SIZES < 0, None] * np.exp(np.clip(exponents, -40, 40)) / divisors
        return (odds / (1 + odds.sum(axis=0)) * (self.kinds == 0)).mean(axis=1).T

    def moments(self, chain: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each effect in one chain, before the scores are seen."""
        means = self._prior.means[self.kinds[chain]]
        return means, (_WIDTH * means) ** 2


class _Scan:
    """One pass over the chains' slots. Each step corrects the precision of the scores by a term of rank one."""

    def __init__(self, features: np.ndarray, explained: np.ndarray, leverages: np.ndarray, slopes: np.ndarray) -> None:
        self._features, self._columns, self._leverages, self._slopes = features, features.T.copy(), leverages, slopes
        self._chains, self._rank = np.arange(len(explained)), explained.shape[1]
        self._terms = np.pad(explained, ((0, 0), (0, 2 * _MOST_STEPS), (0, 0)))
        self._factors = np.ones(self._terms.shape[:2])

    def run(self, prior: Prior, kinds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        chains, means = self._chains, prior.means
        count = (kinds > 0).sum(axis=1).max() + _EMPTY_SLOTS
        order = np.argsort((kinds == 0) + rng.random(kinds.shape), axis=1)
        slots = np.sort(rng.permutation(count)[:_MOST_STEPS])
        is_held = slots < (kinds > 0).sum(axis=1)[:, None]
        log_odds = np.log(prior.odds.T + 1e-30).astype(np.float32)[:, None]
        for effects, held in zip(order.take(slots, axis=1, mode="clip").T, is_held.T, strict=True):
            if held.any():
                self._add(effects, means[kinds[chains, effects]] * held, -1)
                kinds[chains[held], effects[held]] = 0
            effects, drawn = self._draw(prior, log_odds, kinds > 0, count, rng)
            self._add(effects, means[drawn], 1)
            kinds[chains, effects] += drawn
        return kinds

    def _draw(
        self, prior: Prior, log_odds: np.ndarray, is_taken: np.ndarray, slots: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An effect and its kind for one slot of each chain. Leaving it empty weighs as much as all free slots."""
        weights, divisors = prior.updated(self._leverages * ~is_taken, self._slopes * ~is_taken)
        weights += log_odds
        peak = np.maximum(weights.max(axis=0).max(axis=1), 0)
        weights -= peak[:, None]
        np.exp(np.maximum(weights, -60, out=weights), out=weights)
        weights /= divisors
        empty = (slots - is_taken.sum(axis=1)) * np.exp(-peak)
        effects = _choice(np.column_stack([empty, weights.sum(axis=0) * ~is_taken]), rng) - 1
        return effects, (1 + _choice(weights[:, self._chains, effects].T, rng)) * (effects >= 0)

    def _add(self, effects: np.ndarray, means: np.ndarray, sign: int) -> None:
        columns, terms = self._columns[effects], self._terms[:, : self._rank]
        weights = (terms @ columns[..., None])[..., 0] * self._factors[:, : self._rank]
        solved = columns - (weights[:, None] @ terms)[:, 0]
        shared = solved @ self._features
        leverage, shift, widening = shared[self._chains, effects], sign * means, sign * (_WIDTH * means) ** 2
        factors = widening / np.maximum(1 + widening * leverage, 1e-10)
        self._slopes -= shared * (shift + factors * (self._slopes[self._chains, effects] - shift * leverage))[:, None]
        self._leverages -= factors[:, None] * shared**2
        self._terms[:, self._rank], self._factors[:, self._rank] = solved, factors
        self._rank += 1


def _choice(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    totals = weights.cumsum(axis=1)
    return (totals < totals[:, -1:] * rng.random((len(totals), 1))).sum(axis=1)


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor."""
    factor, failed = dpotrf(covariance, lower=1)
    for jitter in (1e-9, 1e-6, 1e-3):
        if failed:
            factor, failed = dpotrf(covariance + np.diag(jitter * covariance.diagonal()), lower=1)
    return dtrtri(factor, lower=1)[0]
