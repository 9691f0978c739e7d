"""Scores over a whole set of rows: the top class, or the user's own.

Changed answers are rare, so a few hundred rows count them poorly. Each score is therefore also taken with the outputs'
error magnified, in both directions, which changes many more. That drop, scaled back, is the `expected` one.
"""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.drop import GROUPS, Drop, of_counts, of_jackknife
from optroute.accuracy.functions import Function, number_in
from optroute.accuracy.metrics import is_floating
from optroute.errors import InputError

_MAGNIFIED = 3.0
_IGNORED = -100
"""The label that PyTorch's losses leave out."""


class Tally(Protocol):
    """A score, as the samples come in one by one."""

    outputs: list[str]
    """Those that the score has read."""

    def add(self, sample: Sample, labels: Any) -> None: ...

    def drop(self) -> Drop: ...

    def reference(self) -> float:
        """The reference's own score."""

    def by_chance(self) -> float:
        """The score of outputs that have nothing to do with their inputs."""


@dataclass(frozen=True)
class TopClass:
    """Top-1 accuracy, or without labels, agreement with the reference's top class."""

    output: str
    has_labels: bool
    axis: int | None = None
    mask: str | None = None
    """The input that tells padding, which is left out where each token has a class."""

    def describe(self) -> dict[str, Any]:
        return {"metric": "top-1 accuracy" if self.has_labels else "agreement", "axis": self.axis}

    def tally(self) -> Tally:
        return _Answers(self, [self.output])


@dataclass
class _Answers:
    """It keeps only counts, so the set need not fit in memory."""

    score: TopClass
    outputs: list[str]
    counts: Counter[str] = field(default_factory=Counter)
    classes: Counter[int] = field(default_factory=Counter)

    def add(self, sample: Sample, labels: Any) -> None:
        actual, expected = (self._classes_last(side[self.score.output]) for side in (sample.outputs, sample.reference))
        right = self._checked(labels, expected.shape) if self.score.has_labels else expected.argmax(-1)
        mask = sample.inputs.get(self.score.mask or "")
        counted = (right != _IGNORED) & (mask != 0 if mask is not None and mask.shape == right.shape else True)
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(actual - expected)
        before, now, *magnified = (
            (scores.argmax(-1) == right) & counted
            for scores in (expected, actual, expected + _MAGNIFIED * error, expected - _MAGNIFIED * error)
        )
        by_row = (before.astype(int) - now).reshape(len(right), -1).sum(axis=1)
        self.counts.update(
            rows=len(right),
            answers=int(counted.sum()),
            right=int(before.sum()),
            lost=int((before & ~now).sum()),
            gained=int((now & ~before).sum()),
            squares=int(np.square(by_row).sum()),
            magnified=int(2 * before.sum() - np.sum(magnified)),
        )
        self.classes.update(right[counted].tolist())

    def drop(self) -> Drop:
        lost, gained, answers = self.counts["lost"], self.counts["gained"], max(1, self.counts["answers"])
        # The answers of one row, such as a text's tokens, change together, and so count as fewer.
        together = (
            max(1.0, self.counts["squares"] / (lost + gained)) if lost + gained else answers / self.counts["rows"]
        )
        drop = of_counts(lost / together, gained / together, answers / together, self.counts["rows"])
        expected = self.counts["magnified"] / answers / (2 * _MAGNIFIED)
        low = drop.low if self.score.has_labels else max(0.0, drop.low)
        return drop._replace(low=low, expected=max(0.0, expected, low))

    def reference(self) -> float:
        return self.counts["right"] / max(1, self.counts["answers"])

    def by_chance(self) -> float:
        return max(self.classes.values(), default=0) / max(1, self.counts["answers"])

    def _classes_last(self, scores: np.ndarray) -> np.ndarray:
        axis = self.score.axis
        if axis is None:
            axis = next((axis for axis in range(scores.ndim - 1, 0, -1) if scores.shape[axis] > 1), 0)
        if not 0 < abs(axis) < scores.ndim or scores.shape[axis] < 2:
            raise InputError(
                f"Output {self.score.output!r} has the shape {scores.shape}, which is not a score for each class in "
                "each row. Name the axis of the classes with --axis, or give your own score with --score FILE.py:NAME."
            )
        return np.moveaxis(scores, axis, -1).astype(np.float32)

    def _checked(self, labels: Any, shape: tuple[int, ...]) -> np.ndarray:
        labels, classes = np.asarray(labels), shape[-1]
        if labels.dtype.kind not in "biuf" or labels.size != math.prod(shape[:-1]):
            raise InputError(
                f"Top-1 accuracy needs the number of a class for each of a sample's {math.prod(shape[:-1]):,} answers "
                f"in {self.score.output!r}, and its labels are {labels.size:,} values of type {labels.dtype.name}. "
                "Give such numbers, or your own score with --score FILE.py:NAME."
            )
        if not np.isin(labels, [_IGNORED, *range(classes)]).all():
            raise InputError(
                f"A label is outside the classes of output {self.score.output!r}, which are 0 to {classes - 1}. "
                f"Number the classes from 0, as the model does, and give {_IGNORED} for an answer that does not count."
            )
        return labels.astype(np.int64).reshape(shape[:-1])


@dataclass(frozen=True)
class UserScore:
    """It takes the outputs of all rows by name, and their labels, or without labels the reference's outputs."""

    function: Function
    has_labels: bool
    outputs: Sequence[str]
    """Those that it may read."""

    def describe(self) -> dict[str, Any]:
        return {"metric": "score", "name": self.function.name, "sha256": self.function.sha256}

    def tally(self) -> Tally:
        return _Rows(self)


class _Rows:
    def __init__(self, score: UserScore) -> None:
        self._score = score
        self._labels: list[Any] = []
        self._sides: dict[str, dict[str, list[np.ndarray]]] = {"outputs": {}, "reference": {}}
        self._rows = 0
        self.outputs: list[str] = []

    def add(self, sample: Sample, labels: Any) -> None:
        rows = len(labels) if self._score.has_labels else len(np.atleast_1d(next(iter(sample.inputs.values()))))
        for side, kept in self._sides.items():
            for name in self._score.outputs:
                tensor = getattr(sample, side)[name]
                # A detector's outputs for one image have a first axis that counts detections.
                kept.setdefault(name, []).extend(tensor if tensor.shape[:1] == (rows,) else [tensor] * (rows == 1))
        self._labels.extend(labels if self._score.has_labels else ())
        self._rows += rows

    def drop(self) -> Drop:
        everything = np.arange(self._rows)
        subsets = [everything[everything % GROUPS != group] for group in range(min(GROUPS, self._rows - 1) + 1)]
        reference, actual = self._sides["reference"], self._sides["outputs"]
        estimate, *others = (
            self._of(reference, rows) - self._of(actual, rows) for rows in (everything, *subsets[:GROUPS])
        )
        drop = of_jackknife(estimate, others, self._rows)
        try:
            magnified = [self._of(self._magnified(factor), everything) for factor in (_MAGNIFIED, -_MAGNIFIED)]
            expected = (self.reference() - float(np.mean(magnified))) / _MAGNIFIED
        except Mismatch:  # Tokens cannot be magnified, and magnified probabilities may be negative.
            expected = estimate
        return drop._replace(expected=max(0.0, expected, drop.low))

    def reference(self) -> float:
        return self._of(self._sides["reference"], np.arange(self._rows))

    def by_chance(self) -> float:
        shifted = {name: rows[1:] + rows[:1] for name, rows in self._sides["reference"].items()}
        try:
            return self._of(shifted, np.arange(self._rows))
        except Mismatch:
            return -math.inf

    def _magnified(self, factor: float) -> dict[str, list[np.ndarray]]:
        if not all(is_floating(rows[0].dtype.name) for rows in self._sides["reference"].values() if rows):
            raise Mismatch
        pairs = {
            name: zip(rows, self._sides["outputs"][name], strict=True)
            for name, rows in self._sides["reference"].items()
        }
        with np.errstate(all="ignore"):
            return {
                name: [was + factor * np.nan_to_num(now - was) for was, now in each] for name, each in pairs.items()
            }

    def _of(self, outputs: Mapping[str, list[np.ndarray]], rows: np.ndarray) -> float:
        function, chosen = self._score.function, _Chosen(outputs, rows, self._rows, self.outputs)
        reference = _Chosen(self._sides["reference"], rows, self._rows, [])
        answer = function.call(chosen, _joined([self._labels[row] for row in rows]) if self._labels else reference)
        if (score := number_in(answer)) is None or not math.isfinite(score):
            raise Mismatch(
                f"returned {'a ' + type(answer).__name__ if score is None else score}, which is not a number"
            )
        return score


@dataclass(frozen=True, eq=False)
class _Chosen(Mapping[str, Any]):
    """Some rows of each output. It notes which outputs are read."""

    rows_of: Mapping[str, list[np.ndarray]]
    chosen: np.ndarray
    total: int
    read: list[str]

    def __getitem__(self, name: str) -> Any:
        if len(rows := self.rows_of[name]) != self.total:
            raise InputError(
                f"The score reads output {name!r}, whose first axis is not the samples' rows. "
                "Give one row in each sample, so that its outputs are known to be that row's."
            )
        self.read.extend({name} - set(self.read))
        return _joined([rows[row] for row in self.chosen])

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows_of)

    def __len__(self) -> int:
        return len(self.rows_of)


def _joined(rows: list[Any]) -> Any:
    """One array where the rows are arrays of one shape, and otherwise a list."""
    are_arrays = all(isinstance(row, np.ndarray | np.generic) for row in rows)
    return np.array(rows) if are_arrays and len({row.shape for row in rows}) == 1 else copy.deepcopy(rows)
