"""The model of a route's score: sparse additive effects, and interactions."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.interaction_gp import InteractionGP
from optroute.samplers.auto.models.posterior import Fit, Posterior
from optroute.samplers.auto.models.spike_slab import SIZES, Chains, Prior, whitener
from optroute.samplers.auto.training_data import TrainingData

CLEAR = 2.0
"""How many standard deviations from zero make an effect evident."""
CARRIED = 0.75
"""The chance that something an older study found still holds."""

_EXPECTED_EFFECTS = 40
_EXPECTED_INTERACTING = 1.5
_PRIOR_COUNT = 4.0
_SHARES = np.array([0.11, 0.1, 0.02, 0.004, 0.0007, 0.0001, 0.18, 0.23, 0.2, 0.11, 0.03, 0.007])
"""How common each of the `SIZES` is. A default seldom leaves a huge gain to one change."""
_UNLUCKY = 0.04 * np.array([0, 0, 0, 0, 0, 0, 0.0, 0.2, 0.4, 0.3, 0.08, 0.02])
"""The odds that a build comes out slow by each of the `SIZES`, whatever its route."""
_WORSE_FOR_DEFAULT = 6.0
"""The factor on those odds for the default, whose bad luck would pass for a gain in every other route."""
_USUAL_GAIN = 0.4
_USUAL_SCALE = 0.15
_LEAST_UNIT = 0.2
"""The least unit of an effect's size. A few huge losses widen the scale, and do not make large gains any likelier."""
_USUAL_NOISE = 0.015
"""The usual difference between two timings of one route, as a share of its cost."""
_IDLE = 0.01
_LEAST_ACTIVITY = 0.05
_HEREDITY = 0.15
"""What an effect of its own adds to the chance that a knob interacts."""
_CHAINS = 12
_DRAWS = 4
"""The number of draws from each chain."""
_STEPS = 48
_OLDER_SCALE_TRIALS = 30
_CARRIED_ODDS = 6.0


@dataclass(frozen=True)
class CarriedEffects:
    """What an older study found: for each change, its effect on the score and the chance that it has one."""

    means: np.ndarray
    deviations: np.ndarray
    matters: np.ndarray
    scale: float

    def odds(self, fresh: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """A newer study's odds of an effect of each size, moved towards what was found."""
        totals = fresh.sum(axis=1, keepdims=True)
        chances = CARRIED * self.matters[:, None] + (1 - CARRIED) * totals / (1 + totals)
        odds = fresh / totals * chances / (1 - chances)
        clear = np.flatnonzero(np.abs(self.means) > CLEAR * self.deviations)
        nearest = np.abs(self.means[clear, None] - sizes).argmin(axis=1)
        odds[clear] *= 1 - CARRIED
        odds[clear, nearest] += _CARRIED_ODDS
        return odds


class Surrogate:
    """A model of a route's score, whose Markov chains go on from one fit to the next.

    Inside, scores are in units of `scale` above the best one.
    """

    def __init__(self, encoding: Encoding, carried: CarriedEffects | None = None) -> None:
        self.encoding, self._carried = encoding, carried
        self.interactions = InteractionGP(encoding)
        self._first_rate = min(0.5, _EXPECTED_EFFECTS / len(encoding.changes))
        self._rate = self._first_rate
        self._kinds = np.zeros((_CHAINS, len(encoding.changes)), dtype=int)
        """Each chain's size class for every change's effect."""
        self._luck: dict[bytes, np.ndarray] = {}
        """Each chain's size class for the bad luck that each row's build had."""
        self.scale = 1.0
        self.matters = np.full(len(encoding.changes), self._rate)
        """The chance that each change has an effect of its own."""

    def fit(self, data: TrainingData, rng: np.random.Generator, sweeps: int = 1) -> Posterior:
        self._rescale(data)
        rows, scores = data.rows, (data.scores - data.scores.min()) / self.scale
        self._weights = self.encoding.change_priors * np.where(data.is_idle, _IDLE, 1.0)
        for _ in range(sweeps):
            activity = _LEAST_ACTIVITY * np.minimum(self.encoding.priors, 1) + self.encoding.any_of_knob(self.matters)
            activity[self.interactions.knobs] = 1
            self.interactions.activity, self.interactions.is_exact = activity, data.repeats_exactly
            posterior = Posterior(self._sweep(rows, scores, rng))
        return posterior

    def relevance(self) -> np.ndarray:
        """The chance that each knob takes part in interactions, before the timings are weighed."""
        odds = _odds(min(0.5, _EXPECTED_INTERACTING / len(self.encoding.changes)), self._weights)
        at_random = self.encoding.any_of_knob(odds / (1 + odds))
        return np.clip(at_random + _HEREDITY * self.encoding.any_of_knob(self.matters) ** 2, 1e-6, 0.8)

    def _rescale(self, data: TrainingData) -> None:
        scale, timed = data.scale, len(data.rows)
        if self._carried:
            scale = (scale * timed + self._carried.scale * _OLDER_SCALE_TRIALS) / (timed + _OLDER_SCALE_TRIALS)
        self.scale = scale
        self.interactions.expect_noise(float(np.clip(_USUAL_NOISE / scale, 0.03, 0.8)))

    def _sweep(self, rows: np.ndarray, scores: np.ndarray, rng: np.random.Generator) -> Fit:
        """Move the chains on, and give their fit.

        Bad luck is one more effect for each row, which that row alone has.
        """
        names = [row.tobytes() for row in rows]
        none = np.zeros(_CHAINS, dtype=int)
        kinds = np.column_stack([self._kinds, *(self._luck.get(name, none) for name in names)])
        features = np.hstack([self.encoding.changes.met_by(rows), np.eye(len(rows), dtype=bool)])
        prior, is_tried = self._prior(rows), features.sum(axis=0) > 0
        tried, whiten = features[:, is_tried].astype(float), whitener(self.interactions.covariance(rows, scores))
        chains = Chains(prior[is_tried], kinds[:, is_tried], whiten @ tried, whiten @ scores).advanced(rng)
        effects = np.zeros((len(is_tried), _CHAINS * _DRAWS))
        effects[is_tried], effects[~is_tried] = chains.draws(_DRAWS, rng), prior[~is_tried].draws(effects.shape[1], rng)
        gains = prior.chances[:, SIZES < 0]
        gains[is_tried] = chains.gain_chances()
        # A gain within the noise would not be noticed, and a huge one is too rare to plan for.
        sizes = np.clip(-prior.unit * SIZES[SIZES < 0] - self.interactions.noise, 0, 3 * prior.unit)
        kinds[:, is_tried] = chains.kinds
        self._kinds = kinds[:, : -len(rows)]
        self._luck = dict(zip(names, kinds[:, -len(rows) :].T, strict=True))
        self._learn_rate(effects, is_tried)
        fit = Fit(
            self.encoding,
            copy(self.interactions),
            rows,
            scores,
            effects[: -len(rows)],
            scores[:, None] - tried @ effects[is_tried],
            (gains @ sizes)[: -len(rows)],
            _USUAL_GAIN * prior.unit,
        )
        means, variances = chains.moments(0)
        spread = tried[:, variances > 0] * np.sqrt(variances[variances > 0])
        residuals, additive = scores - tried @ means, spread @ spread.T
        self.interactions.resample(rows, residuals, scores, additive, self.relevance(), _STEPS, rng)
        return fit

    def _prior(self, rows: np.ndarray) -> Prior:
        unit = float(np.clip(_USUAL_SCALE / self.scale, _LEAST_UNIT, 1))
        own = np.outer(_odds(self._rate, self._weights), _SHARES)
        own = np.where(np.isnan(stated := self._stated_odds()), own, stated)
        if self._carried:
            own = self._carried.odds(own, unit * self.scale * SIZES)
        scales = np.where((rows == self.encoding.default).all(axis=1), _WORSE_FOR_DEFAULT, 1)
        return Prior(np.vstack([own, np.outer(scales, _UNLUCKY)]), unit)

    def _stated_odds(self) -> np.ndarray:
        """The odds of each size by the knobs' own chances. A low prior lessens the hope, and not the risk."""
        chances = self.encoding.chances
        gains, losses = (_SHARES * side / _SHARES[side].sum() for side in (SIZES < 0, SIZES > 0))
        odds = chances / (1 - chances)
        return np.outer(odds[:, 0] * self._weights, gains) + np.outer(odds[:, 1], losses)

    def _learn_rate(self, effects: np.ndarray, is_tried: np.ndarray) -> None:
        """Learn from the tried changes how many of all have an effect."""
        changes = len(self.encoding.changes)
        self.matters, is_tried = (effects[:changes] != 0).mean(axis=1), is_tried[:changes]
        odds = _odds(self._rate, self._weights)[is_tried]
        expected = (odds / (1 + odds)).sum() + _PRIOR_COUNT * self._rate / self._first_rate
        self._rate = min(0.9, self._rate * (self.matters[is_tried].sum() + _PRIOR_COUNT) / expected)


def _odds(chance: float, weights: np.ndarray) -> np.ndarray:
    """The odds of a chance, multiplied by each weight."""
    return chance / (1 - chance) * np.clip(weights, 1e-6, 1e3)
