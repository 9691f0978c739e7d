"""Which values, and pairs of values, make a route fail.

A route fails if it matches any true rule, or now and then for no known reason. A route that passes clears the rules
that it matches, and belief propagation shares the blame for each failure among the rest.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from optroute.samplers.auto.encoding import Conditions, Encoding
from optroute.samplers.auto.models.surrogate import CARRIED
from optroute.samplers.auto.training_data import TrainingData

_SINGLE_ODDS = 0.02
_LEAK = 0.02
_FLUKE = 0.01
"""The chance that a route passes although it matches a true rule."""
_MOST_CUTS = 8
_MOST_PAIRED = 100
_ROUNDS = 3


class FeasibilityModel:
    def __init__(self, encoding: Encoding, older: FeasibilityModel | None = None) -> None:
        self._encoding, self._older = encoding, older
        self._sides = Conditions.of(
            triple
            for knob, size in enumerate(encoding.sizes)
            for cut in np.unique(np.linspace(1, size - 1, min(size - 1, _MOST_CUTS)).round())
            for triple in ((knob, 0, cut - 1), (knob, cut, size - 1))
        )
        """A knob being below or above a cut. Pairs are made of these."""
        ranges = self._sides[self._sides.high > self._sides.low]
        self._singles = encoding.levels + ranges
        self._single_weights = np.append(np.ones(len(encoding.levels)), 0.5 / encoding.sizes[ranges.knob])
        self._paired = np.zeros(0, dtype=int)
        self._single_chances, self._pair_chances = np.zeros(len(self._singles)), np.zeros((0, 0))

    def fit(self, data: TrainingData, relevance: np.ndarray) -> None:
        """`relevance` says which knobs are known to do something. Pairs are sought among those."""
        default_failed = (data.failed == self._encoding.default).all(axis=1).any()
        weights = self._single_weights * (default_failed | ~self._singles.met_by(self._encoding.default))
        single_odds = _SINGLE_ODDS * weights
        pair_odds = self._choose_pairs(relevance)
        if self._older:
            single_odds, pair_odds = self._older._carried(single_odds, pair_odds, self._paired)
        sides = self._sides[self._paired]
        passed, failed = (sides.met_by(rows).astype(np.float32) for rows in (data.passed, data.failed))
        single_odds *= _FLUKE ** np.minimum(self._singles.met_by(data.passed).sum(axis=0), 8)
        pair_odds *= passed.T @ passed == 0

        blamed = self._singles.met_by(data.failed)
        suspects = np.flatnonzero(blamed.any(axis=0) & (single_odds > 1e-7))
        first, second = np.nonzero(pair_odds * (failed.T @ failed))
        matches = np.hstack([blamed[:, suspects], failed[:, first] * failed[:, second] > 0])
        odds = _blamed(matches, np.append(single_odds[suspects], pair_odds[first, second]))
        single_odds[suspects], pair_odds[first, second] = odds[: len(suspects)], odds[len(suspects) :]

        self._single_chances, self._pair_chances = single_odds / (1 + single_odds), pair_odds / (1 + pair_odds)
        self._penalties = np.log1p(single_odds, dtype=np.float32), np.log1p(pair_odds, dtype=np.float32)

    def penalty(self, rows: np.ndarray) -> np.ndarray:
        """Minus the logarithm of the chance that each row passes."""
        sides = self._sides[self._paired].met_by(rows).astype(np.float32)
        return self._singles.met_by(rows) @ self._penalties[0] + np.einsum(
            "ij,ij->i", sides @ self._penalties[1], sides
        )

    def rules(self, least_chance: float) -> Iterator[tuple[Conditions, float]]:
        """The conditions that together make a route fail, each with the chance that they do."""
        for single in np.argwhere(self._single_chances >= least_chance):
            yield self._singles[single], float(self._single_chances[single[0]])
        for pair in np.argwhere(self._pair_chances >= least_chance):
            yield self._sides[self._paired[pair]], float(self._pair_chances[tuple(pair)])

    def _choose_pairs(self, relevance: np.ndarray) -> np.ndarray:
        """Gives each pair's prior odds. They add up to one rule."""
        self._paired = np.sort(np.argsort(-relevance[self._sides.knob], kind="stable")[:_MOST_PAIRED])
        knobs = self._sides.knob[self._paired]
        share = relevance[knobs] / np.sqrt(np.bincount(self._sides.knob)[knobs])
        weights = np.outer(share, share) * (knobs[:, None] < knobs)
        return weights / max(weights.sum(), 1e-12)

    def _carried(self, singles: np.ndarray, pairs: np.ndarray, paired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A newer study's prior odds, moved towards what this model found."""
        _, new, old = np.intersect1d(paired, self._paired, return_indices=True)
        pair_chances = pairs / (1 + pairs)
        pair_chances[np.ix_(new, new)] = self._pair_chances[np.ix_(old, old)]
        single, pair = (
            CARRIED * found + (1 - CARRIED) * odds / (1 + odds)
            for found, odds in ((self._single_chances, singles), (pair_chances, pairs))
        )
        return single / (1 - single), pair / (1 - pair)


def _blamed(matches: np.ndarray, prior_odds: np.ndarray) -> np.ndarray:
    """The posterior odds of each rule, given which rules each failure matches.

    Failures speak in turn: if all spoke at once, rules that explain the same ones would rise and fall together.
    """
    odds = prior_odds.copy()
    rules = [np.flatnonzero(row) for row in matches]
    messages = [np.ones(len(own)) for own in rules]
    for _ in range(_ROUNDS):
        for failure, own in enumerate(rules):
            before = odds[own] / messages[failure]
            innocent = 1 / (1 + before)
            messages[failure] = 1 / (1 - (1 - _LEAK) * innocent.prod() / innocent)
            odds[own] = np.minimum(before * messages[failure], 1e12)
    return odds
