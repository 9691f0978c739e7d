"""Predictions from a fit: draws of the additive effects, and for each draw a Gaussian process on what it leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.interaction_gp import InteractionGP
from optroute.samplers.auto.models.spike_slab import whitener


@dataclass(frozen=True)
class Fit:
    encoding: Encoding
    interactions: InteractionGP
    rows: np.ndarray
    scores: np.ndarray
    effects: np.ndarray
    """One row for each change, and one column for each draw."""
    residuals: np.ndarray
    """What each draw leaves of the scores."""
    hidden_gains: np.ndarray
    """For each change, the gain to expect from an effect that is too unlikely to show in the draws."""
    usual_gain: float


class Posterior:
    """Predictions as differences from a base route. At first that is the leader, which the model holds to be best.

    `fantasies` routes are taken to have come out as expected, so that trying their like promises little.
    """

    def __init__(self, fit: Fit, fantasies: np.ndarray | None = None) -> None:
        self.fit, timed = fit, len(fit.rows)
        self._known = fit.rows if fantasies is None else np.vstack([fit.rows, fantasies])
        excess = np.append(fit.scores, np.zeros(len(self._known) - timed))
        self._whiten = whitener(fit.interactions.covariance(self._known, excess))
        self._surprises = self._whiten[:timed, :timed] @ fit.residuals
        self._effects = fit.effects.astype(np.float32)
        self.rebase(fit.rows[0])
        fitted = self(fit.rows)[0]
        self.fitted, self.leader = fitted - fitted.min(), fit.rows[np.argmin(fitted)]
        self.rebase(self.leader)

    def rebase(self, base: np.ndarray) -> None:
        self.base, fit = base, self.fit
        self._covariance = fit.interactions.covariance_with(np.vstack([self._known, base]))
        self._base_covariance = self._covariance(base[None])
        self._base_effects = self._additive(base[None])

    def draws(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much worse each row is than the base in each draw, and the standard deviation about any one draw."""
        shifted = self._covariance(rows) - self._base_covariance
        white = shifted[:, :-1] @ self._whiten.T
        variance = -2 * shifted[:, -1] - np.einsum("ij,ij->i", white, white)
        draws = self._additive(rows) - self._base_effects
        draws += white[:, : len(self._surprises)] @ self._surprises
        return draws, np.sqrt(np.maximum(variance, 1e-8))

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of how much worse each row is than the base."""
        draws, deviation = self.draws(rows)
        return draws.mean(axis=1, dtype=float), np.sqrt(draws.var(axis=1) + deviation**2)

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

    def _additive(self, rows: np.ndarray) -> np.ndarray:
        return self.fit.encoding.changes.met_by(rows).astype(np.float32) @ self._effects
