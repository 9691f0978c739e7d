"""Which values, and pairs of values, make a route fail.

A route fails if it matches any true rule, or now and then for no known reason. A route that passes clears the rules
that it matches, and belief propagation shares the blame for each failure among the rest.
"""

from __future__ import annotations

import numpy as np

from optroute.samplers.auto.coding import Coding, Conditions
from optroute.samplers.auto.evidence import Evidence

_FIRST_RATE = 0.02
_RATE_COUNT = 1.0
_FIRST_PAIRS = 1.0
_LEAK = 0.02
_FLUKE = 0.01
"""The chance that a route passes although it matches a true rule."""
_MOST_CUTS = 8
_MOST_PAIRED = 100
_ROUNDS = 4


class FailureModel:
    def __init__(self, coding: Coding) -> None:
        self._coding = coding
        self.sides = Conditions.of(
            triple
            for knob, size in enumerate(coding.sizes)
            for cut in np.unique(np.linspace(1, size - 1, min(size - 1, _MOST_CUTS)).round())
            for triple in ((knob, 0, cut - 1), (knob, cut, size - 1))
        )
        """A knob being below or above a cut. Pairs are made of these."""
        ranges = self.sides[self.sides.high > self.sides.low]
        self.singles = Conditions(
            *map(np.concatenate, zip(vars(coding.levels).values(), vars(ranges).values(), strict=True))
        )
        self._single_weights = np.append(np.ones(len(coding.levels)), 0.5 / coding.sizes[ranges.knob])
        self._rate, self._pair_count = _FIRST_RATE, _FIRST_PAIRS
        self.single_chances = np.zeros(len(self.singles))

    def fit(self, evidence: Evidence, relevance: np.ndarray) -> None:
        """`relevance` says which knobs are known to do something. Pairs are sought among those."""
        coding = self._coding
        default_failed = (evidence.failed == coding.default).all(axis=1).any()
        weights = self._single_weights * np.where(self.singles.met_by(coding.default), float(default_failed), 1.0)
        cleared = _FLUKE ** np.minimum(self.singles.met_by(evidence.passed).sum(axis=0), 8)
        blamed = self.singles.met_by(evidence.failed)

        merit = relevance[self.sides.knob]
        self.paired = self.sides[np.sort(np.argsort(-merit, kind="stable")[:_MOST_PAIRED])]
        share = relevance[self.paired.knob] / np.sqrt(np.bincount(self.sides.knob)[self.paired.knob])
        pair_weights = np.outer(share, share) * (self.paired.knob[:, None] < self.paired.knob)
        pair_weights /= max(pair_weights.sum(), 1e-12)
        passed, failed = (self.paired.met_by(rows).astype(np.float32) for rows in (evidence.passed, evidence.failed))
        open_pairs = pair_weights * (passed.T @ passed == 0)
        first, second = np.nonzero(open_pairs * (failed.T @ failed))
        suspects = np.flatnonzero(blamed.any(axis=0) & (weights * cleared > 1e-5))
        matches = np.hstack([blamed[:, suspects], failed[:, first] * failed[:, second]]).astype(float)

        single_odds, pair_odds = self._rate * weights * cleared, self._pair_count * open_pairs
        odds, self.unexplained = _blame(matches, np.append(single_odds[suspects], pair_odds[first, second]))
        single_odds[suspects], pair_odds[first, second] = odds[: len(suspects)], odds[len(suspects) :]
        self.single_chances, self.pair_chances = single_odds / (1 + single_odds), pair_odds / (1 + pair_odds)
        self._hazards = np.log1p(single_odds).astype(np.float32), np.log1p(pair_odds).astype(np.float32)
        self._rate = (self.single_chances.sum() + _RATE_COUNT) / (weights.sum() + _RATE_COUNT / _FIRST_RATE)
        self._pair_count = (self.pair_chances.sum() + 0.2) / (1 + 0.2 / _FIRST_PAIRS)

    def hazard(self, rows: np.ndarray) -> np.ndarray:
        """Minus the logarithm of the chance that each row passes."""
        sides = self.paired.met_by(rows).astype(np.float32)
        return self.singles.met_by(rows) @ self._hazards[0] + np.einsum("ij,ij->i", sides @ self._hazards[1], sides)


def _blame(matches: np.ndarray, prior_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior odds of each rule, and the chance that no rule explains each failure.

    Failures speak in turn: if all spoke at once, rules that explain the same ones would rise and fall together.
    """
    odds, unexplained = prior_odds.copy(), np.ones(len(matches))
    rules = [np.flatnonzero(row) for row in matches]
    messages = [np.ones(len(own)) for own in rules]
    for _ in range(_ROUNDS):
        for failure, own in enumerate(rules):
            before = odds[own] / messages[failure]
            innocent = 1 / (1 + before)
            none = (1 - _LEAK) * innocent.prod()
            messages[failure] = 1 / (1 - none / innocent)
            odds[own] = before * messages[failure]
            unexplained[failure] = _LEAK * none / (1 - none)
    return odds, unexplained
