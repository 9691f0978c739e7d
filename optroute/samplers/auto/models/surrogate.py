"""The model of a route's score: sparse additive effects, effects that need a helpful change, and interactions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.interaction_gp import InteractionGP
from optroute.samplers.auto.models.posterior import Fit, Posterior, features_of, whitener
from optroute.samplers.auto.models.spike_slab import SIZES, Mixture, revised_sites, sparse_prior
from optroute.samplers.auto.training_data import TrainingData

CLEAR = 2.0
"""How many standard deviations from zero make an effect evident."""
CARRIED = 0.75
"""The chance that something an older study found still holds."""

_EXPECTED_EFFECTS = 16
_EXPECTED_INTERACTING = 5
_EXPECTED_PARTNERS = 0.5
_PRIOR_COUNT = 4.0
_SIZE_COUNTS = np.array([0.3, 0.7, 1.2, 1.5, 1.2, 1.0, 1.0, 1.0])
"""How common each size of effect is taken to be at first. A default seldom leaves a huge gain to one change."""
_MOST_ANCHORS = 5
_USUAL_NOISE = 0.015
"""Between two timings of one route, as a share of its cost."""
_IDLE = 0.01
_HEREDITY = 0.5
_ROUNDS = 5
_STEPS = 24
_OLDER_SCALE_TRIALS = 30


@dataclass(frozen=True)
class CarriedEffects:
    """What an older study found: for each change, its effect on the score and the chance that it has one."""

    means: np.ndarray
    deviations: np.ndarray
    matters: np.ndarray
    scale: float


class Surrogate:
    """Each fit starts from the last. Inside, scores are in units of `scale` above the best one."""

    def __init__(self, encoding: Encoding, carried: CarriedEffects | None = None) -> None:
        self.encoding, self._carried = encoding, carried
        self.interactions = InteractionGP(encoding)
        self._first_rate = min(0.5, _EXPECTED_EFFECTS / len(encoding.changes))
        self._rate, self._shares = self._first_rate, _SIZE_COUNTS / _SIZE_COUNTS.sum()
        self._anchors: list[int] = []
        self._sites: dict[int | None, np.ndarray] = {}
        """Means and variances: of each change's own effect under None, and of its further effect beside an anchor."""
        self.scale = 1.0
        self.matters = np.full(len(encoding.changes), self._rate)
        """The chance that each change has an effect of its own."""

    def fit(self, data: TrainingData, rng: np.random.Generator, sweeps: int = 1) -> Posterior:
        self._rescale(data)
        rows, scores = data.rows, (data.scores - data.scores.min()) / self.scale
        self._weights = self.encoding.change_priors * np.where(data.is_idle, _IDLE, 1.0)
        for _ in range(sweeps):
            fit = self._start(rows, scores)
            rest = fit.interaction_covariance()
            for _ in range(_ROUNDS):
                self._revise(fit, rest)
            self.interactions.activity = self.encoding.any_of_knob(self.matters)
            self.interactions.resample(rows, fit.residuals(), scores, fit.additive(), self.relevance(), _STEPS, rng)
            self._revise(fit, fit.interaction_covariance())
            self._sites = dict(zip([None, *self._anchors], np.hsplit(fit.sites, len(self._anchors) + 1), strict=True))
            posterior = Posterior(fit)
            self._choose_anchors(posterior)
        return posterior

    def relevance(self) -> np.ndarray:
        """The chance that each knob takes part in interactions, before the chain has its say."""
        encoding = self.encoding
        at_random = encoding.any_of_knob(
            _scaled(min(0.5, _EXPECTED_INTERACTING / len(encoding.changes)), self._weights)
        )
        return np.clip(at_random + _HEREDITY * encoding.any_of_knob(self.matters) ** 2, 1e-6, 0.8)

    def _rescale(self, data: TrainingData) -> None:
        scale, timed = data.scale, len(data.rows)
        if self._carried:
            scale = (scale * timed + self._carried.scale * _OLDER_SCALE_TRIALS) / (timed + _OLDER_SCALE_TRIALS)
        ratio, self.scale = np.clip(self.scale / scale, 0.5, 2), scale
        self.interactions.expect_noise(float(np.clip(_USUAL_NOISE / scale, 0.03, 0.8)))
        self._sites = {anchor: sites * [[ratio], [ratio**2]] for anchor, sites in self._sites.items()}

    def _start(self, rows: np.ndarray, scores: np.ndarray) -> Fit:
        blocks = [None, *self._anchors]
        if any(block not in self._sites for block in blocks):
            fresh = np.hsplit(np.array(self._prior().moments()), len(blocks))
            self._sites = {**dict(zip(blocks, fresh, strict=True)), **self._sites}
        features = features_of(self.encoding, self._anchors, rows)
        sites = np.hstack([self._sites[block] for block in blocks])
        return Fit(self.encoding, self._anchors, self.interactions, rows, scores, features, sites)

    def _prior(self) -> Mixture:
        changes, carried = self.encoding.changes, self._carried
        own = _scaled(self._rate, self._weights)
        partner = _scaled(_EXPECTED_PARTNERS / (len(changes) + 10), self._weights)
        partners = [np.where(changes.knob == changes.knob[anchor], 1e-9, partner) for anchor in self._anchors]
        gains = self._shares[SIZES < 0]
        either_way = np.append(gains, gains[::-1]) / (2 * gains.sum())
        shares = np.repeat(np.column_stack([self._shares, either_way]), [len(own), len(own) * len(partners)], axis=1)
        if carried is None:
            return sparse_prior(np.concatenate([own, *partners]), shares)
        is_clear = np.abs(carried.means) > CLEAR * carried.deviations
        own = np.where(is_clear, 0.5, CARRIED * carried.matters + (1 - CARRIED) * own)
        remembered = np.zeros((3, shares.shape[1]))
        remembered[0, : len(own)] = CARRIED * is_clear
        remembered[1, : len(own)] = carried.means / self.scale
        remembered[2, : len(own)] = (carried.deviations**2 + (0.2 * carried.means) ** 2) / self.scale**2
        return sparse_prior(np.concatenate([own, *partners]), shares).joined(*remembered)

    def _revise(self, fit: Fit, rest: np.ndarray) -> None:
        whiten = whitener(fit.additive() + rest)
        white = whiten @ fit.features
        leverage, slope = np.einsum("ij,ij->j", white, white), (whiten @ fit.residuals()) @ white
        fit.sites[0], fit.sites[1], posterior = revised_sites(
            self._prior(), fit.sites[0], fit.sites[1], leverage, slope
        )
        kinds = posterior.weights[1:, : len(self.encoding.changes)]
        self.matters, counts = kinds.sum(axis=0), kinds[: len(SIZES)].sum(axis=1)
        expected = _scaled(self._rate, self._weights).sum() + _PRIOR_COUNT * self._rate / self._first_rate
        self._rate = min(0.9, self._rate * (self.matters.sum() + _PRIOR_COUNT) / expected)
        self._shares = (counts + _SIZE_COUNTS) / (counts + _SIZE_COUNTS).sum()

    def _choose_anchors(self, posterior: Posterior) -> None:
        """Anchors are the leader's changes that clearly help. Beside each, any other may have a further effect."""
        made = np.flatnonzero(self.encoding.changes.met_by(posterior.leader))
        loss, deviation = posterior.of_undoing(self.encoding.changes.knob[made])
        # One that is an anchor already stays on less evidence: dropping it would drop what its partners explain.
        margin = loss - deviation * np.where(np.isin(made, self._anchors), CLEAR / 4, CLEAR)
        self._anchors = [int(made[at]) for at in np.argsort(-margin)[:_MOST_ANCHORS] if margin[at] > 0]


def _scaled(chance: float, weights: np.ndarray) -> np.ndarray:
    """A chance with its odds multiplied by each weight."""
    odds = chance / (1 - chance) * np.clip(weights, 1e-6, 1e3)
    return odds / (1 + odds)
