"""What trying a route is worth."""

from __future__ import annotations

import numpy as np

from optroute.samplers.auto.local_search import Score
from optroute.samplers.auto.models import Models
from optroute.samplers.auto.models.posterior import Posterior

# Each pair holds the value at the study's end, and the value while many trials can still learn from this one.
_EXPLORATION = (0.3, 3.0)
"""The factor on the model's uncertainty. Above 1, it values what later trials will learn."""
_CURIOSITY = (1.0, 5.0)
"""The factor on the gains that may still be hidden."""

_MARGIN = 0.3
"""While many trials are left, a smaller gain than this is not worth a build."""
_PRICE_OF_CHANGE = 0.004
_PRICE_OF_IDLE_CHANGE = 0.3
_PRICE_OF_UNLIKELINESS = 0.2
_PRICE_OF_SHARED_RISK = 0.3
"""The price of a change that no route has passed with, and that a route being built has too."""
_PRICE_OF_LIKELY_LOSS = 5.0
"""The factor on a change's chance of a loss, if its knob states chances. A slow build cannot win."""


def acquisition(models: Models, posterior: Posterior, to_go: float, pending: np.ndarray, slowness: Score) -> Score:
    """The logarithm of the improvement to expect from each row, for each second that it costs.

    `to_go` falls from 1 to 0 as the study ends.
    """
    encoding, fit = models.encoding, posterior.fit
    pending_draws = posterior.draws(pending)[0]
    to_beat = pending_draws.min(axis=0, initial=0) - _MARGIN * to_go
    # A gain is no longer hidden if the leader has it, or if a route being built is likely to show it.
    revealed = _visibility(-pending_draws, fit.usual_gain).mean(axis=1) * np.exp(-models.failures.penalty(pending))
    hidden = fit.hidden_gains * (1 - revealed[:, None] * encoding.changes.met_by(pending)).prod(axis=0)
    hidden *= ~encoding.changes.met_by(posterior.leader) * _at(to_go, _CURIOSITY)
    prices, exploration = _prices(models, posterior, pending), _at(to_go, _EXPLORATION)

    def merit(rows: np.ndarray) -> np.ndarray:
        draws, deviation = posterior.draws(rows)
        features = encoding.changes.met_by(rows).astype(np.float32)
        costs = models.failures.penalty(rows) + slowness(rows) + features @ prices
        improvement = _improvement(to_beat - draws, exploration * deviation)
        improvement += features @ hidden * _visibility(-draws, fit.usual_gain).mean(axis=1)
        return np.log(improvement) - costs - 1e6 * encoding.forbids(rows)

    return merit


def _at(to_go: float, setting: tuple[float, float]) -> float:
    return float(np.interp(to_go, [0, 1], setting))


def _prices(models: Models, posterior: Posterior, pending: np.ndarray) -> np.ndarray:
    """What each change takes off a route's merit."""
    encoding, data, changes = models.encoding, models.data, models.encoding.changes
    shared = changes.met_by(pending).sum(axis=0) * ~changes.met_by(data.passed).any(axis=0)
    is_new = ~changes.met_by(posterior.leader)
    # The draws are too few to show a small risk, so the stated one stays in the price.
    losses = np.nan_to_num((posterior.fit.effects > 0).mean(axis=1) + encoding.chances[:, 1]) * is_new
    unlikeliness = -np.log(np.minimum(encoding.change_priors, 1)) * is_new
    prices = _PRICE_OF_CHANGE + _PRICE_OF_UNLIKELINESS * unlikeliness + _PRICE_OF_IDLE_CHANGE * data.is_idle
    return prices + _PRICE_OF_SHARED_RISK * shared + _PRICE_OF_LIKELY_LOSS * losses


def _visibility(gains: np.ndarray, usual_gain: float) -> np.ndarray:
    """How much of a further gain would be left, in a route that gains or loses this much without it."""
    return np.exp(np.clip(gains / usual_gain, -30, 0))


def _improvement(gains: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The improvement to expect, from each row's draws of its gain and the uncertainty about each draw.

    The uncertainty is taken as logistic. That tail is heavier than a normal one, and a model that is sure that
    nothing can be gained is more often wrong than it thinks.
    """
    width = deviation / 2
    steps = gains / width[:, None].astype(np.float32)
    softplus = np.maximum(steps, 0) + np.log1p(np.exp(-np.minimum(np.abs(steps), 60)))
    return width * softplus.mean(axis=1)
