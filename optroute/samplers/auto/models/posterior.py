"""The Gaussian regression that a fit amounts to, and its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.interaction_gp import InteractionGP

_OFFSET_VARIANCE = 9.0


@dataclass(frozen=True)
class Fit:
    encoding: Encoding
    anchors: Sequence[int]
    interactions: InteractionGP
    rows: np.ndarray
    scores: np.ndarray
    features: np.ndarray
    sites: np.ndarray
    """The prior mean and variance of each feature's effect."""

    def residuals(self) -> np.ndarray:
        residuals = self.scores - self.features @ self.sites[0]
        return residuals - residuals.mean()

    def additive(self) -> np.ndarray:
        spread = self.features * np.sqrt(self.sites[1])
        return spread @ spread.T + _OFFSET_VARIANCE

    def interaction_covariance(self) -> np.ndarray:
        noise = np.diag(self.interactions.noise_variances(self.scores))
        return self.interactions.covariance_with(self.rows)(self.rows) + noise


class Posterior:
    """Predictions as differences from a base route. At first that is the leader, which the model holds to be best.

    `fantasies` routes are taken to have come out as expected, so that trying their like promises little.
    """

    def __init__(self, fit: Fit, fantasies: np.ndarray | None = None) -> None:
        self.fit, timed, residuals = fit, len(fit.rows), fit.residuals()
        if fantasies is not None:
            rows = np.vstack([fit.rows, fantasies])
            scores = np.append(fit.scores, np.zeros(len(fantasies)))
            fit = replace(fit, rows=rows, scores=scores, features=features_of(fit.encoding, fit.anchors, rows))
        covariance = fit.additive() + fit.interaction_covariance()
        self._whiten = whitener(covariance)
        self._surprises = np.zeros(len(fit.rows))
        self._surprises[:timed] = self._whiten[:timed, :timed] @ residuals
        signal = covariance - np.diag(fit.interactions.noise_variances(fit.scores))
        fitted = fit.features @ fit.sites[0] + signal @ (self._surprises @ self._whiten)
        self.fitted = fitted[:timed] - fitted.min()
        self.leader = fit.rows[np.argmin(fitted)]
        self._known = fit.rows
        self._sites = fit.sites.astype(np.float32)
        self._weighted = fit.features.T.astype(np.float32) * self._sites[1][:, None]
        self.rebase(self.leader)

    def rebase(self, base: np.ndarray) -> None:
        self.base, fit = base, self.fit
        self._covariance = fit.interactions.covariance_with(np.vstack([self._known, base]))
        self._base_covariance = self._covariance(base[None])
        self._base_features = features_of(fit.encoding, fit.anchors, base[None], np.float32)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of how much worse each row is than the base."""
        moved = features_of(self.fit.encoding, self.fit.anchors, rows, np.float32)
        moved -= self._base_features
        shifted = self._covariance(rows) - self._base_covariance
        white = (moved @ self._weighted + shifted[:, :-1]) @ self._whiten.T
        mean = moved @ self._sites[0] + white @ self._surprises
        variance = np.abs(moved) @ self._sites[1] - 2 * shifted[:, -1] - np.einsum("ij,ij->i", white, white)
        return mean, np.sqrt(np.maximum(variance, 1e-8))

    def of_undoing(self, knobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior for the base with each of these knobs in turn back at its default."""
        encoding = self.fit.encoding
        return self(encoding.with_each(self.base, knobs, encoding.default[knobs]))

    def effects(self) -> tuple[np.ndarray, np.ndarray]:
        """For each change, the posterior of making it against its knob's default, with all else as in the base."""
        encoding, base = self.fit.encoding, self.base
        changes = encoding.changes
        ranks = np.where(changes.met_by(base), base[changes.knob], (changes.low + changes.high) // 2)
        means, deviations = np.zeros((2, len(changes)))
        groups = np.where(base == encoding.default, -1, np.arange(len(base)))[changes.knob]
        for knob in np.unique(groups):
            self.rebase(np.where(np.arange(len(base)) == knob, encoding.default, base))
            for own in np.array_split(np.flatnonzero(groups == knob), 1 + len(changes) // 500):
                means[own], deviations[own] = self(encoding.with_each(self.base, changes.knob[own], ranks[own]))
        self.rebase(base)
        return means, deviations


def features_of(encoding: Encoding, anchors: Sequence[int], rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Which changes each row makes, and again for each anchor, which it makes beside that anchor."""
    made = encoding.changes.met_by(rows)
    return np.hstack([made, *(made & made[:, [anchor]] for anchor in anchors)]).astype(dtype)


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor."""
    for jitter in (0.0, 1e-9, 1e-6, 1e-3):
        factor, failed = dpotrf(covariance + np.diag(jitter * covariance.diagonal()), lower=1)
        if not failed:
            break
    return dtrtri(factor, lower=1)[0]
