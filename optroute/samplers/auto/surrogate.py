"""The model of a route's score: sparse additive effects, effects that need a helpful change, and interplay."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from optroute.samplers.auto.coding import Coding
from optroute.samplers.auto.effects import SIZES, Mixture, revised_sites, sparse_prior
from optroute.samplers.auto.evidence import Evidence
from optroute.samplers.auto.interplay import Interplay

_EXPECTED_EFFECTS = 16
_EXPECTED_INTERACTING = 5
_PRIOR_COUNT = 4.0
_MOST_ANCHORS = 5
_PARTNERS = 0.5
_IDLE = 0.01
_HEREDITY = 0.5
_OFFSET_VARIANCE = 9.0
_ROUNDS = 3
_STEPS = 24
_CARRIED = 0.75


class Surrogate:
    """Each fit starts from the last. Inside, scores are in units of `scale` above the best one."""

    def __init__(self, coding: Coding, older: Surrogate | None = None) -> None:
        self.coding = coding
        self.interplay = Interplay(coding)
        self._older = older
        count = len(coding.changes)
        self._first_rate = min(0.5, _EXPECTED_EFFECTS / count)
        self._rate, self._shares = self._first_rate, np.full(len(SIZES), 1 / len(SIZES))
        if older:
            self._rate, self._shares = older._rate, older._shares
        self.anchors = np.zeros(0, dtype=int)
        """Changes that clearly help. Beside each, any other change may have a further effect."""
        self.scale = 1.0
        self._site_means, self._site_variances = np.zeros((2, 0))
        self.matters = np.full(count, self._rate)
        """The chance that each change has an effect of its own."""
        self._gains = np.zeros(count)

    def fit(self, evidence: Evidence, rng: np.random.Generator, sweeps: int = 1) -> None:
        self._site_means *= self.scale / evidence.scale
        self._site_variances *= (self.scale / evidence.scale) ** 2
        self.scale, self.best_score = evidence.scale, float(evidence.scores.min())
        self.rows, self._scores = evidence.rows, (evidence.scores - self.best_score) / self.scale
        self._weights = self.coding.priors[self.coding.changes.knob] * np.where(evidence.is_idle, _IDLE, 1.0)
        for _ in range(sweeps):
            self._choose_anchors()
            features = self._features(self.rows)
            self.interplay.resample(
                self.rows,
                self._residuals(features),
                self._scores,
                self._additive(features),
                self.relevance(),
                _STEPS,
                rng,
            )
            rest = self._interplay_covariance(self.rows, self._scores)
            for _ in range(_ROUNDS):
                self._revise(features, rest)

    def relevance(self) -> np.ndarray:
        """The chance that each knob takes part in interactions, before the chain has its say."""
        coding = self.coding
        at_random = coding.any_of_knob(_scaled(min(0.5, _EXPECTED_INTERACTING / len(coding.changes)), self._weights))
        return np.clip(at_random + _HEREDITY * coding.any_of_knob(self.matters) ** 2, 1e-6, 0.8)

    def forecast(self, unheard: np.ndarray | None = None) -> Forecast:
        """`unheard` rows will bring nothing new, as they are being built or need no timing."""
        return Forecast(self, self.rows[:0] if unheard is None else unheard)

    def _features(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        made = self.coding.changes.met_by(rows)
        return np.hstack([made, *(made & made[:, [anchor]] for anchor in self.anchors)]).astype(dtype)

    def _residuals(self, features: np.ndarray) -> np.ndarray:
        return self._scores - self._scores.mean() - features @ self._site_means

    def _additive(self, features: np.ndarray) -> np.ndarray:
        spread = features * np.sqrt(self._site_variances)
        return spread @ spread.T + _OFFSET_VARIANCE

    def _interplay_covariance(self, rows: np.ndarray, excess: np.ndarray) -> np.ndarray:
        shared = self.interplay.amplitude**2 * self.interplay.correlation_with(rows)(rows)
        return shared + np.diag(self.interplay.noise_variances(excess))

    def _prior(self) -> Mixture:
        changes = self.coding.changes
        own = _scaled(self._rate, self._weights)
        partner = _scaled(_PARTNERS / (len(changes) + 10), self._weights)
        chances = [own, *(np.where(changes.knob == changes.knob[anchor], 1e-9, partner) for anchor in self.anchors)]
        gains = self._shares[: len(SIZES) // 2]
        either_way = np.append(gains, gains[::-1]) / (2 * gains.sum())
        shares = np.repeat(
            np.column_stack([self._shares, either_way]), [len(own), len(own) * len(self.anchors)], axis=1
        )
        return sparse_prior(np.concatenate(chances), shares, 1.0)

    def _choose_anchors(self) -> None:
        count, before = len(self.coding.changes), [-1, *self.anchors.tolist()]
        self.anchors = np.argsort(-self._gains, kind="stable")[: min(_MOST_ANCHORS, int((self._gains > 0).sum()))]
        means, variances = (moment.reshape(-1, count) for moment in self._prior().moments())
        for block, anchor in enumerate([-1, *self.anchors.tolist()]):
            if anchor in before and len(self._site_means):
                means[block] = self._site_means.reshape(-1, count)[before.index(anchor)]
                variances[block] = self._site_variances.reshape(-1, count)[before.index(anchor)]
        self._site_means, self._site_variances = means.ravel(), variances.ravel()

    def _revise(self, features: np.ndarray, rest: np.ndarray) -> None:
        whitener = _whitener(self._additive(features) + rest)
        white = whitener @ features
        slope = (whitener @ self._residuals(features)) @ white
        self._site_means, self._site_variances, posterior = revised_sites(
            self._prior(), self._site_means, self._site_variances, np.einsum("ij,ij->j", white, white), slope
        )
        count = len(self.coding.changes)
        kinds = posterior.weights[1:, :count]
        self.matters = kinds.sum(axis=0)
        helps = kinds[SIZES < 0].sum(axis=0)
        self._gains = np.where(helps > 0.7, -(kinds * posterior.means[1:, :count]).sum(axis=0), 0.0).clip(0)
        expected = _scaled(self._rate, self._weights).sum()
        self._rate *= (self.matters.sum() + _PRIOR_COUNT) / (expected + _PRIOR_COUNT * self._rate / self._first_rate)
        self._rate = min(self._rate, 0.9)
        self._shares = (kinds.sum(axis=1) + 1) / (self.matters.sum() + len(SIZES))


class Forecast:
    """Predictions from one fit, as differences from the route that the model holds to be best."""

    def __init__(self, model: Surrogate, unheard: np.ndarray) -> None:
        self._model, timed = model, len(model.rows)
        rows = np.vstack([model.rows, unheard])
        features, excess = model._features(rows), np.append(model._scores, np.zeros(len(unheard)))
        covariance = model._additive(features) + model._interplay_covariance(rows, excess)
        self._whitener = _whitener(covariance)
        # A zero here means that an unheard row came out as expected.
        self._surprises = np.zeros(len(rows))
        self._surprises[:timed] = self._whitener[:timed, :timed] @ model._residuals(features[:timed])
        signal = covariance - np.diag(model.interplay.noise_variances(excess))
        fitted = features @ model._site_means + signal @ (self._surprises @ self._whitener)
        leader = int(np.argmin(fitted))
        self.fitted = fitted[:timed] - fitted[leader]
        self.leader = rows[leader]
        self._at, self._leader_features = leader, features[leader].astype(np.float32)
        self._correlation = model.interplay.correlation_with(rows)
        self._leader_correlation = self._correlation(self.leader[None])
        self._weighted = (features * model._site_variances).T.astype(np.float32)
        self._sites = np.column_stack([model._site_means, model._site_variances]).astype(np.float32)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of how much worse each row is than the leader."""
        amplitude = self._model.interplay.amplitude
        moved = self._model._features(rows, np.float32) - self._leader_features
        correlation = self._correlation(rows)
        white = (moved @ self._weighted + amplitude**2 * (correlation - self._leader_correlation)) @ self._whitener.T
        variance = np.abs(moved) @ self._sites[:, 1] + 2 * amplitude**2 * (1 - correlation[:, self._at])
        variance -= np.einsum("ij,ij->i", white, white)
        return moved @ self._sites[:, 0] + white @ self._surprises, np.sqrt(np.maximum(variance, 1e-10))


def _scaled(chance: float, weights: np.ndarray) -> np.ndarray:
    """A chance with its odds multiplied by each weight."""
    odds = chance / (1 - chance) * np.clip(weights, 1e-6, 1e3)
    return odds / (1 + odds)


def _whitener(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor."""
    for jitter in (0.0, 1e-9, 1e-6, 1e-3):
        factor, failed = dpotrf(covariance + np.diag(jitter * covariance.diagonal()), lower=1)
        if not failed:
            break
    return dtrtri(factor, lower=1)[0]
