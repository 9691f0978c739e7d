"""Detections matched as sets, since honest rounding reorders them and changes how many there are."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.metrics import require_finite

_HIGHEST_GUESSED_CUTOFF = 0.5
_BOX, _SCORE, _CLASS = slice(0, 4), 4, 5


@dataclass(frozen=True)
class Detections:
    """The error is the share of detections without a partner, in the worst image."""

    boxes: str
    """The output of shape [..., N, 4]. A fifth and a sixth column are the score and the class."""
    scores: str | None = None
    classes: str | None = None
    count: str | None = None
    """The output that says how many of the N are real."""
    centred: bool = False
    """Whether a box is a centre and a size, and not two corners."""
    overlap: float = 0.8
    score_gap: float = 0.05
    cutoff: float | None = None
    """The model's own score threshold. A detection within `score_gap` of it needs no partner."""
    threshold: float = 0.0

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.boxes, self.scores, self.classes, self.count) if name]

    def describe(self) -> dict[str, Any]:
        return {"metric": "detections", **asdict(self)}

    def compare(self, sample: Sample) -> Difference:
        outputs, reference, _ = sample
        for name in self.outputs:
            require_finite(outputs[name], reference[name])
        found, wanted = self._images(outputs), self._images(reference)
        if len(found) != len(wanted):
            raise Mismatch(f"cover {len(found)} images, and their reference {len(wanted)}")
        return Difference(max(map(self._unmatched_share, found, wanted), default=0.0))

    def _images(self, tensors: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """For each image, rows of two corners, a score and a class."""
        boxes = tensors[self.boxes]
        if boxes.ndim < 2 or not 4 <= boxes.shape[-1] <= 6:
            raise Mismatch(f"need boxes of 4 to 6 columns, and {self.boxes!r} has the shape {boxes.shape}")
        images, slots = math.prod(boxes.shape[:-2]), boxes.shape[-2]
        rows = np.ones((images, slots, 6))
        rows[..., : boxes.shape[-1]] = boxes.reshape(images, slots, boxes.shape[-1])
        for column, name in ((_SCORE, self.scores), (_CLASS, self.classes)):
            if name:
                rows[..., column] = _reshaped(tensors, name, (images, slots))
        first, second = rows[..., :2], rows[..., 2:4]
        if self.centred:
            first, second = first - second / 2, first + second / 2
        rows[..., _BOX] = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)
        counts = _reshaped(tensors, self.count, (images,)) if self.count else np.full(images, slots)
        if not np.all((counts >= 0) & (counts <= slots)):
            raise Mismatch(f"have room for {slots} boxes, and {self.count!r} is outside that")
        real = (image[: int(count)] for image, count in zip(rows, counts, strict=True))
        return [image[image[:, _SCORE] != 0] for image in real]  # Padding has a score of zero.

    def _unmatched_share(self, found: np.ndarray, wanted: np.ndarray) -> float:
        from scipy.optimize import linear_sum_assignment

        cutoff = self.cutoff
        if cutoff is None:
            cutoff = np.concatenate([found, wanted])[:, _SCORE].min(initial=_HIGHEST_GUESSED_CUTOFF)
        ours, theirs = (~(rows[:, _SCORE] <= cutoff + self.score_gap) for rows in (found, wanted))
        alike = (
            (_overlaps(found[:, None, _BOX], wanted[None, :, _BOX]) >= self.overlap)
            & (np.abs(found[:, None, _SCORE] - wanted[None, :, _SCORE]) <= self.score_gap)
            & (found[:, None, _CLASS] == wanted[None, :, _CLASS])
        )
        served = alike * (ours[:, None].astype(int) + theirs[None, :])
        needed = ours.sum() + theirs.sum()
        return float(1 - served[linear_sum_assignment(served, maximize=True)].sum() / needed) if needed else 0.0


def _reshaped(tensors: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if tensors[name].size != math.prod(shape):
        raise Mismatch(f"need {math.prod(shape)} values in {name!r}, which has the shape {tensors[name].shape}")
    return tensors[name].reshape(shape)


def _overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Intersection over union. Boxes with no area overlap only if they are the same."""
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared = sides.clip(min=0).prod(axis=-1)
    union = sum((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (ours, theirs)) - shared
    return np.divide(shared, union, out=np.isclose(ours, theirs, 1e-2).all(axis=-1).astype(float), where=union > 0)
