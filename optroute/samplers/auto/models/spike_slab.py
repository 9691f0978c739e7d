"""Additive effects of which most are zero, by expectation propagation.

Each effect has a prior that is a mixture: nothing, or a gain or a loss of one of several sizes. A Gaussian "site"
stands in for that prior in the regression, and is revised until the two give the same posterior mean and variance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

SIZES = np.array([-1.3, -0.45, -0.15, -0.05, 0.05, 0.15, 0.45, 1.3])
"""The kinds of effect, in units of a typical difference between scores. Below zero is a gain."""
_WIDTH = 0.6
_DAMPING = 0.7
_LEAST_SITE = 0.8


@dataclass(frozen=True)
class Mixture:
    """One row for each component and one column for each effect. The first component is no effect."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def given(self, precision: np.ndarray, pull: np.ndarray) -> Mixture:
        """The posterior, where the data's log likelihood for an effect b is pull * b - precision * b**2 / 2."""
        shrink = 1 / (1 + self.variances * precision)
        fit = 0.5 * shrink * (self.variances * pull**2 + self.means * (2 * pull - self.means * precision))
        weights = self.weights * np.sqrt(shrink) * np.exp(np.maximum(fit - fit.max(axis=0), -200))
        return Mixture(
            weights / weights.sum(axis=0), (self.means + self.variances * pull) * shrink, self.variances * shrink
        )

    def joined(self, weight: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Mixture:
        """With one more component, which takes `weight` from the others."""
        means, variances = (np.broadcast_to(part, self.weights.shape) for part in (self.means, self.variances))
        weights = np.vstack([self.weights * (1 - weight), weight])
        return Mixture(weights, np.vstack([means, mean]), np.vstack([variances, variance]))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean = (self.weights * self.means).sum(axis=0)
        return mean, (self.weights * (self.variances + (self.means - mean) ** 2)).sum(axis=0)


def sparse_prior(chance: np.ndarray, shares: np.ndarray) -> Mixture:
    """Effects that are not zero with the given `chance`, and are then of each size with the given `shares`."""
    means = np.append(0.0, SIZES)[:, None]
    return Mixture(np.vstack([1 - chance, shares * chance]), means, (_WIDTH * means) ** 2 + 1e-8)


def revised_sites(
    prior: Mixture, mean: np.ndarray, variance: np.ndarray, leverage: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Mixture]:
    """One step from sites of this mean and variance. Gives the new sites, and the posterior of each effect.

    With C the covariance of the scores, r their residuals and x an effect's column, `leverage` is x'C⁻¹x and `slope`
    is x'C⁻¹r.
    """
    unexplained = np.maximum(1 - leverage * variance, 1e-9)
    precision, pull = leverage / unexplained, (slope + leverage * mean) / unexplained
    posterior = prior.given(precision, pull)
    wanted_mean, wanted_variance = posterior.moments()
    new_mean = _DAMPING * wanted_mean + (1 - _DAMPING) * (mean + variance * slope)
    new_variance = _DAMPING * wanted_variance + (1 - _DAMPING) * variance * unexplained
    # Where the posterior has two peaks, no site can match its variance. A wide one still matches its mean.
    site_precision = np.maximum(1 / new_variance - precision, _LEAST_SITE / (new_variance + new_mean**2))
    # A site far from its posterior pushes hard on its neighbours once they move, and the iteration then diverges.
    reach = 1 / np.sqrt(site_precision)
    return (
        new_mean + np.clip((new_mean * precision - pull) / site_precision, -reach, reach),
        1 / site_precision,
        posterior,
    )
