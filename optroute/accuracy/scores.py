"""Scores over a whole set of rows: the top class, or the user's own.

Changed answers are rare, so a few hundred rows count them poorly. Each score is therefore also taken with the outputs'
error magnified, which changes more. That drop, scaled back, is the `expected` one. The error is never reversed, since a
real one leans one way: on distilbert, the reversed error of INT8 changed only two fifths as many answers.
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
from optroute.accuracy.drop import GROUPS, Drop, mean_loss, of_counts, of_jackknife
from optroute.accuracy.functions import Function, number_in
from optroute.accuracy.metrics import is_floating
from optroute.errors import InputError
from optroute.text import counted

_MAGNIFIED = 3.0
IGNORED = -100
"""The label that PyTorch's losses leave out."""
_ByRow = dict[str, np.ndarray | list[np.ndarray]]


class Tally(Protocol):
    """A score, as the samples come in one by one."""

    outputs: list[str]
    """Those that the score has read."""
    rows: int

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

    def axis_in(self, shape: Sequence[int | str]) -> int:
        """Images have their classes first or last, so there only the user can tell."""
        wide = [axis for axis in range(1, len(shape)) if shape[axis] != 1]
        if self.axis is None and wide and (len(shape) < 4 or not wide[1:]):
            return wide[-1]
        if self.axis is not None and (axis := self.axis + len(shape) * (self.axis < 0)) in wide:
            return axis
        raise InputError(
            f"Output {self.output!r} has the shape {tuple(shape)}, and --max-drop cannot tell which axis scores the "
            f"classes of each row. {'Name it with --axis, or give' if wide else 'Give'} your own score with "
            "--score FILE.py:NAME."
        )

    def numbered(self, labels: Any, classes: float) -> np.ndarray:
        """The labels as numbers of classes. A message names no label, since those are the user's data."""
        try:
            numbers = np.asarray(labels).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(
                "The labels are not an array of numbers, and top-1 accuracy needs the number of each answer's class. "
                "Number the classes from 0, as the model does, or give your own score with --score FILE.py:NAME."
            ) from None
        if not ((numbers == IGNORED) | ((numbers >= 0) & (numbers < classes) & (numbers == numbers.round()))).all():
            known = f", which are 0 to {classes - 1:,}" if math.isfinite(classes) else ""
            raise InputError(
                f"A label is outside the classes of output {self.output!r}{known}. Number the classes from 0, "
                f"as the model does, and give {IGNORED} for an answer that does not count."
            )
        return numbers.astype(np.int64)


@dataclass
class _Answers:
    """It keeps only counts, so the set need not fit in memory."""

    score: TopClass
    outputs: list[str]
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    classes: Counter[int] = field(default_factory=Counter)

    def add(self, sample: Sample, labels: Any) -> None:
        actual, expected = (self._classes_last(side[self.score.output]) for side in (sample.outputs, sample.reference))
        right = self._checked(labels, expected.shape) if self.score.has_labels else expected.argmax(-1)
        mask = sample.inputs.get(self.score.mask or "")
        is_asked = (right != IGNORED) & (mask != 0 if mask is not None and mask.shape == right.shape else True)
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(actual - expected)
        before, now, magnified = (
            (scores.argmax(-1) == right) & is_asked for scores in (expected, actual, expected + _MAGNIFIED * error)
        )
        by_row = (before.astype(int) - now).reshape(len(right), -1).sum(axis=1)
        self.rows += len(right)
        self.counts.update(
            answers=int(is_asked.sum()),
            right=int(before.sum()),
            lost=int((before & ~now).sum()),
            gained=int((now & ~before).sum()),
            squares=int(np.square(by_row).sum()),
            magnified=int(before.sum() - magnified.sum()),
            magnified_changes=int(np.sum(before != magnified)),
        )
        self.classes.update(right[is_asked].tolist())

    def drop(self) -> Drop:
        lost, gained, answers = self.counts["lost"], self.counts["gained"], max(1, self.counts["answers"])
        # The answers of one row, such as a text's tokens, change together, and so count as fewer.
        together = max(1.0, self.counts["squares"] / (lost + gained) if lost + gained else answers / self.rows)
        drop = of_counts(lost / together, gained / together, answers / together, self.rows)
        net = mean_loss(self.counts["magnified"], math.sqrt(self.counts["magnified_changes"]))
        low = drop.low if self.score.has_labels else max(0.0, drop.low)
        return drop._replace(low=low).expecting(net / answers / _MAGNIFIED)

    def reference(self) -> float:
        return self.counts["right"] / max(1, self.counts["answers"])

    def by_chance(self) -> float:
        return max(self.classes.values(), default=0) / max(1, self.counts["answers"])

    def _classes_last(self, scores: np.ndarray) -> np.ndarray:
        return np.moveaxis(scores, self.score.axis_in(scores.shape), -1).astype(np.float32)

    def _checked(self, labels: Any, shape: tuple[int, ...]) -> np.ndarray:
        numbers = self.score.numbered(labels, shape[-1])
        if numbers.size != math.prod(shape[:-1]):
            raise InputError(
                f"A sample has {counted(numbers.size, 'label')} for {counted(math.prod(shape[:-1]), 'answer')} in "
                f"output {self.score.output!r}. Give the number of one class for each answer, name the axis of the "
                "classes with --axis, or give your own score with --score FILE.py:NAME."
            )
        return numbers.reshape(shape[:-1])


@dataclass(frozen=True)
class UserScore:
    """It takes the outputs of all rows by name, and their labels, or without labels the reference's outputs."""

    function: Function
    has_labels: bool
    outputs: Sequence[str]
    """Those that it may read."""
    is_selected: bool = False
    """Whether the model sorts or filters its results, so that one place may hold another thing in each route."""

    def describe(self) -> dict[str, Any]:
        return {"metric": "score", "name": self.function.name, "sha256": self.function.sha256}

    def tally(self) -> Tally:
        return _Rows(self)


class _Rows:
    """It keeps the outputs, since the score takes them all at once."""

    def __init__(self, score: UserScore) -> None:
        self._score, self.rows = score, 0
        self._labels: list[Any] = []
        self._sizes: list[int] = []
        self._kept: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in score.outputs}
        self.outputs: list[str] = []

    def add(self, sample: Sample, labels: Any) -> None:
        for name, kept in self._kept.items():
            kept.append((sample.reference[name], sample.outputs[name]))
        self._labels.extend(labels if self._score.has_labels else ())
        self._sizes.append(next((len(tensor) for tensor in sample.inputs.values() if tensor.ndim), 1))
        self.rows += self._sizes[-1]

    def drop(self) -> Drop:
        everything, reference, actual = np.arange(self.rows), self._side(0), self._side(1)
        # A sample's rows may belong together, as a query's passages do, so they stay together if there are enough.
        units = np.repeat(np.arange(len(self._sizes)), self._sizes) if len(self._sizes) >= GROUPS else everything
        subsets = [everything[units % GROUPS != group] for group in range(GROUPS)] if self.rows > 1 else []
        (own, *before), (now, *after) = (self._scores(side, everything, *subsets) for side in (reference, actual))
        drop = of_jackknife(own - now, np.subtract(before, after).tolist() or [0.0], self.rows)
        try:
            expected = (own - self._scores(self._magnified(reference, actual), everything)[0]) / _MAGNIFIED
        except Mismatch:  # Tokens cannot be magnified, and magnified probabilities may be negative.
            expected = drop.estimate
        return drop.expecting(expected)

    def reference(self) -> float:
        return self._scores(self._side(0), np.arange(self.rows))[0]

    def by_chance(self) -> float:
        shifted = {name: _joined([*rows[1:], *rows[:1]]) for name, rows in self._side(0).items()}
        try:
            return self._scores(shifted, np.arange(self.rows))[0]
        except Mismatch:
            return -math.inf

    def _side(self, side: int) -> _ByRow:
        """A detector's outputs for one image have a first axis that counts detections, so they stay whole."""
        by_row = {}
        for name, pairs in self._kept.items():
            sized = zip(pairs, self._sizes, strict=True)
            has_rows = all(tensor.shape[:1] == (size,) for pair, size in sized for tensor in pair)
            by_row[name] = _joined([row for pair in pairs for row in (pair[side] if has_rows else [pair[side]])])
        return by_row

    def _magnified(self, reference: _ByRow, actual: _ByRow) -> _ByRow:
        if self._score.is_selected or not all(is_floating(rows[0].dtype.name) for rows in reference.values()):
            raise Mismatch

        def magnified(was: Any, now: Any) -> Any:
            if isinstance(was, list):
                return list(map(magnified, was, now))
            return was + _MAGNIFIED * np.nan_to_num(now - was)

        with np.errstate(all="ignore"):
            return {name: magnified(rows, actual[name]) for name, rows in reference.items()}

    def _scores(self, outputs: _ByRow, *subsets: np.ndarray) -> list[float]:
        scores, truth = [], _joined(self._labels) if self._score.has_labels else self._side(0)
        for rows in subsets:
            own = _taken(truth, rows) if self._score.has_labels else _Chosen(truth, rows, self.rows)
            answer = self._score.function.call(_Chosen(outputs, rows, self.rows, self.outputs), own)
            if (score := number_in(answer)) is None or not math.isfinite(score):
                raise Mismatch(
                    f"returned {'a ' + type(answer).__name__ if score is None else score}, which is not a number"
                )
            scores.append(score)
        return scores


@dataclass(frozen=True, eq=False)
class _Chosen(Mapping[str, Any]):
    """Some rows of each output. It notes which outputs are read."""

    rows_of: _ByRow
    chosen: np.ndarray
    total: int
    read: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        if len(rows := self.rows_of[name]) != self.total:
            raise InputError(
                f"The score reads output {name!r}, whose first axis is not the samples' rows. "
                "Give one row in each sample, so that its outputs are known to be that row's."
            )
        self.read.extend({name} - set(self.read))
        return _taken(rows, self.chosen)

    def __contains__(self, name: object) -> bool:
        return name in self.rows_of

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows_of)

    def __len__(self) -> int:
        return len(self.rows_of)


def _joined(rows: list[Any]) -> Any:
    """One array where the rows are arrays of one shape, and otherwise a list."""
    are_arrays = all(isinstance(row, np.ndarray | np.generic) for row in rows)
    return np.array(rows) if are_arrays and len({row.shape for row in rows}) == 1 else rows


def _taken(rows: Any, chosen: np.ndarray) -> Any:
    """A copy, which the score may change."""
    return rows[chosen] if isinstance(rows, np.ndarray) else copy.deepcopy([rows[row] for row in chosen])
