"""Reading importance off the models. The history may come from any sampler."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models import Models, one_thread
from optroute.samplers.history import History, Observation, scores
from optroute.samplers.importance import Cause, Effect, Importance

_DRAWS = 8
_Z95 = 1.96
_STRICTNESS = 1.3
"""How many half-widths a listed effect lies from 1. Among many changes, some intervals miss 1 by chance."""
_LEAST_EFFECT = 1e-3
_MANY = 20
_LONE = 2
_LIKELY = 0.5
_LARGEST_LOG = 50.0


def explain(history: History) -> Importance:
    if history.space.size == 1 or len(history.observations) < 2:
        return Importance()
    observations = _without_lone_best(history.observations)
    with one_thread():
        models = Models.settled(Encoding(history.space), observations)
        causes = sorted(_causes(models, observations), key=lambda cause: -cause.trials)
        effects = sorted(_effects(models, observations), key=lambda effect: -abs(math.log(effect.gain)))
    return Importance(tuple(effects), tuple(causes))


def _without_lone_best(observations: Sequence[Observation]) -> Sequence[Observation]:
    """One route far ahead of many cannot show which of its values earned that, and the model would pick some."""
    values = scores(observations)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if len(order) < _MANY or not 0 < _LONE * np.ptp(values[order[1:]]) < values[order[1]] - values[order[0]]:
        return observations
    keys = np.array([observations[at].key for at in order])
    if (keys[1:] != keys[0]).sum(axis=1).min() <= 1:
        return observations
    return [seen for at, seen in enumerate(observations) if at != order[0]]


def _effects(models: Models, observations: Sequence[Observation]) -> Iterator[Effect]:
    if models.posterior is None:
        return
    encoding, data, rng = models.encoding, models.data, np.random.default_rng(0)
    best, draws = data.all_rows[np.nanargmin(data.all_scores)], []
    for _ in range(_DRAWS):
        posterior = models.surrogate.fit(data, rng, 2)
        posterior.rebase(best)
        draws.append(posterior.effects())
    means, deviations = np.array(draws).transpose(1, 0, 2) * models.surrogate.scale / _unit(observations)
    gains, half_widths = -means.mean(axis=0), _Z95 * np.sqrt((deviations**2).mean(axis=0) + means.var(axis=0))
    changes = encoding.changes
    counts = changes.met_by(data.passed).sum(axis=0)
    for at in np.flatnonzero((np.abs(gains) > np.maximum(_STRICTNESS * half_widths, _LEAST_EFFECT)) & (counts > 0)):
        knob, low, high = changes.knob[at], int(changes.low[at]), int(changes.high[at])
        rank = int(best[knob]) if low <= best[knob] <= high else (low + high) // 2
        ratios = np.exp(np.clip(gains[at] + half_widths[at] * np.array([0, -1, 1]), -_LARGEST_LOG, _LARGEST_LOG))
        gain, least, most = ratios.tolist()
        yield Effect(
            encoding.space.knobs[knob].name, encoding.values(knob, rank, rank)[0], gain, least, most, int(counts[at])
        )


def _unit(observations: Sequence[Observation]) -> float:
    """Costs that touch zero have no ratios, so their differences count as shares of the largest."""
    costs = np.array([seen.cost for seen in observations if seen.cost is not None])
    return 1.0 if costs.min() > 0 or costs.max() < 0 else float(np.abs(costs).max()) or 1.0


def _causes(models: Models, observations: Sequence[Observation]) -> Iterator[Cause]:
    encoding = models.encoding
    for rule, chance in models.failures.rules(_LIKELY):
        matching = np.flatnonzero(rule.met_by(models.data.all_rows).all(axis=1)).tolist()
        if kinds := Counter(kind for at in matching if (kind := observations[at].failure)):
            parts = zip(rule.knob.tolist(), rule.low.tolist(), rule.high.tolist(), strict=True)
            when = {encoding.space.knobs[knob].name: encoding.values(knob, low, high) for knob, low, high in parts}
            yield Cause(when, *kinds.most_common(1)[0], chance)
