"""Routes as rows of numbers. A row holds the rank of each knob's value, so that neighbours in size are adjacent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from optroute.space import Key, Knob, Space, Value

_MOST_LEVELS = 32
_BINS = 12
_LIKE_DEFAULT = 0.05
_LEAST_CHANCE = 0.001


@dataclass(frozen=True)
class Conditions:
    """Conditions on knobs. Each says that one knob's rank lies between `low` and `high`, inclusive."""

    knob: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, triples: Iterable[tuple[int, int, int]]) -> Conditions:
        knob, low, high = np.array(list(triples), dtype=np.int16).reshape(-1, 3).T.copy()
        return cls(knob.astype(int), low, high)

    def __add__(self, other: Conditions) -> Conditions:
        return Conditions(
            np.append(self.knob, other.knob), np.append(self.low, other.low), np.append(self.high, other.high)
        )

    def __len__(self) -> int:
        return len(self.knob)

    def __getitem__(self, which: np.ndarray) -> Conditions:
        return Conditions(self.knob[which], self.low[which], self.high[which])

    def met_by(self, rows: np.ndarray) -> np.ndarray:
        ranks = rows[..., self.knob]
        return (ranks >= self.low) & (ranks <= self.high)


class Encoding:
    def __init__(self, space: Space) -> None:
        self.space = space
        orders = [_by_size(knob) for knob in space]
        self.sizes = np.array([len(knob.values) for knob in space], dtype=int)
        self.is_binned = np.array([order is not None for order in orders], dtype=bool) & (self.sizes > _MOST_LEVELS)
        """Knobs with so many numbers that they are modelled by ranges."""
        self._starts = np.cumsum(self.sizes) - self.sizes
        positions = [np.arange(n) if order is None else order for order, n in zip(orders, self.sizes, strict=True)]
        self._position = np.concatenate(positions)
        self._rank = np.concatenate([np.argsort(order) for order in positions]).astype(np.int16)
        self.default = self.rows([space.default_key])[0]
        self.levels = Conditions.of(
            (knob, low, end - 1)
            for knob, size in enumerate(self.sizes)
            if size > 1
            for low, end in pairwise(np.linspace(0, size, (_BINS if self.is_binned[knob] else size) + 1).round())
        )
        """Every value, or range of values, of the knobs that have a choice."""
        self.changes = self.levels[~self.levels.met_by(self.default)]
        self.priors = np.array([knob.prior for knob in space])
        self.change_priors = self.priors_of(self.changes)
        self.chances = self.chances_of(self.changes)

    def priors_of(self, levels: Conditions) -> np.ndarray:
        """Each level's prior: that of its knob, and less where it probably does what the default does."""
        is_alike = np.zeros(len(levels), dtype=bool)
        for at, knob in enumerate(self.space):
            for value in knob.like_default:
                is_alike |= self._is_value(levels, at, value)
        return self.priors[levels.knob] * np.where(is_alike, _LIKE_DEFAULT, 1.0)

    def chances_of(self, levels: Conditions) -> np.ndarray:
        """A row for each level, with its chances of a gain and of a loss. They are NaN where the knob gives none."""
        chances = np.full((len(levels), 2), np.nan)
        for at, knob in enumerate(self.space):
            for value, gain, loss in knob.chances:
                chances[self._is_value(levels, at, value)] = np.clip([gain, loss], _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return chances

    def _is_value(self, levels: Conditions, knob: int, value: Value) -> np.ndarray:
        rank = self._rank[self._starts[knob] + self.space.knobs[knob].find(value)]
        return (levels.knob == knob) & (levels.low == rank)

    def rows(self, keys: Sequence[Key]) -> np.ndarray:
        return self._rank[np.array(keys, dtype=int).reshape(len(keys), len(self.sizes)) + self._starts]

    def key(self, row: np.ndarray) -> Key:
        return tuple(self._position[row + self._starts].tolist())

    def values(self, knob: int, low: int, high: int) -> list[Value]:
        start = self._starts[knob]
        return [self.space.knobs[knob].values[at] for at in self._position[start + low : start + high + 1]]

    def forbids(self, rows: np.ndarray) -> np.ndarray:
        forbidden = np.zeros(len(rows), dtype=bool)
        for rule in self.space.combinations:
            matches = (np.isin(self._position[rows[:, at] + self._starts[at]], list(banned)) for at, banned in rule)
            forbidden |= np.all(list(matches), axis=0)
        return forbidden

    def with_each(self, row: np.ndarray, knobs: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Copies of a row, each with one knob set to its rank."""
        rows = np.repeat(row[None], len(knobs), axis=0)
        rows[np.arange(len(knobs)), knobs] = ranks
        return rows

    def any_of_knob(self, chances: np.ndarray) -> np.ndarray:
        """The chance that something holds of any change of each knob, given its chance for each change."""
        return -np.expm1(np.bincount(self.changes.knob, np.log1p(-np.minimum(chances, 0.999)), len(self.sizes)))


def _by_size(knob: Knob) -> np.ndarray | None:
    """The positions of a knob's values from the least to the greatest, if all are numbers."""
    try:
        return np.argsort([float(value) for value in knob.values], kind="stable")
    except (ValueError, OverflowError):
        return None
