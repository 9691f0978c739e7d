"""Detections matched as sets, since honest rounding reorders them and changes how many there are."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample, Tensors
from optroute.accuracy.heads import MOST_OF_A_CLASS, Head, find_head, rank_in_class
from optroute.accuracy.metrics import require_alike, require_finite

_HIGHEST_GUESSED_CUTOFF = 0.5
_HEAD_CUTOFF = 0.25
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
    head: Literal["rows", "columns"] | None = None
    """That `boxes` is a raw head, in which each row or column is a box and one score for each class."""

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.boxes, self.scores, self.classes, self.count) if name]

    def describe(self) -> dict[str, Any]:
        # Older studies, which must resume, know no `head`.
        return {"metric": "detections", **{k: v for k, v in asdict(self).items() if v or k != "head"}}

    def finds_any(self, reference: Tensors) -> bool:
        """Whether a detection of the reference needs a partner."""
        head = self._head(reference)
        return any(self._confident(image, image, head)[0].any() for image in self._images(reference, head))

    def compare(self, sample: Sample) -> Difference:
        outputs, reference = sample.outputs, sample.reference
        for name in self.outputs:
            require_finite(outputs[name], reference[name])
        if head := self._head(reference):
            require_alike(outputs[self.boxes], reference[self.boxes])
        found, wanted = self._images(outputs, head), self._images(reference, head)
        if len(found) != len(wanted):
            raise Mismatch(f"cover {len(found)} images, and their reference {len(wanted)}")
        shares = [self._unmatched_share(*images, head) for images in zip(found, wanted, strict=True)]
        return Difference(max(shares, default=0.0), f"[{np.argmax(shares)}]" if len(shares) > 1 else None)

    def _head(self, reference: Tensors) -> Head | None:
        boxes = reference[self.boxes]
        return None if self.scores or self.classes or self.count else find_head(boxes, self.head)

    def _images(self, tensors: Tensors, head: Head | None) -> list[np.ndarray]:
        """For each image, rows of two corners, a score and a class."""
        boxes = tensors[self.boxes]
        if head:
            candidates = head.candidates(boxes, self._cutoff(_HEAD_CUTOFF))
            return [_cornered(rows, self.centred or head.centred) for rows in candidates]
        if boxes.ndim < 2 or not 4 <= boxes.shape[-1] <= 6:
            raise Mismatch(
                f"need rows of 4 to 6 columns, or boxes followed by scores from 0 to 1, and {self.boxes!r}, of the "
                f"shape {boxes.shape}, has neither. For scores that are logits, add head=rows or head=columns. For a "
                "head that also holds keypoints or masks, leave out --detections, and the default rule checks all of it"
            )
        images, slots = math.prod(boxes.shape[:-2]), boxes.shape[-2]
        rows = np.ones((images, slots, 6))
        rows[..., : boxes.shape[-1]] = boxes.reshape(images, slots, boxes.shape[-1])
        for column, name in ((_SCORE, self.scores), (_CLASS, self.classes)):
            if name:
                rows[..., column] = _reshaped(tensors, name, (images, slots))
        rows = _cornered(rows, self.centred)
        counts = _reshaped(tensors, self.count, (images,)) if self.count else np.full(images, slots)
        if not np.all((counts >= 0) & (counts <= slots)):
            raise Mismatch(f"have room for {slots} boxes, and {self.count!r} is outside that")
        real = (image[: int(count)] for image, count in zip(rows, counts, strict=True))
        return [image[image[:, _SCORE] != 0] for image in real]  # Padding has a score of zero.

    def _unmatched_share(self, found: np.ndarray, wanted: np.ndarray, head: Head | None) -> float:
        ours, theirs = self._confident(found, wanted, head)
        served = 0
        for label in np.intersect1d(found[:, _CLASS], wanted[:, _CLASS]):
            mine, other = found[:, _CLASS] == label, wanted[:, _CLASS] == label
            served += self._served(found[mine], wanted[other], ours[mine, None].astype(int) + theirs[None, other])
        needed = ours.sum() + theirs.sum()
        return float(1 - served / needed) if needed else 0.0

    def _served(self, found: np.ndarray, wanted: np.ndarray, worth: np.ndarray) -> int:
        """How many confident detections the best pairing gives a partner. `worth` counts those in each pair."""
        from scipy.optimize import linear_sum_assignment

        alike = _overlaps(found[:, None, _BOX], wanted[None, :, _BOX]) >= self.overlap
        served = worth * (alike & (np.abs(found[:, None, _SCORE] - wanted[None, :, _SCORE]) <= self.score_gap))
        return int(served[linear_sum_assignment(served, maximize=True)].sum())

    def _confident(self, found: np.ndarray, wanted: np.ndarray, head: Head | None) -> list[np.ndarray]:
        """Which detections of each side need a partner."""
        lowest = np.concatenate([found, wanted])[:, _SCORE].min(initial=_HIGHEST_GUESSED_CUTOFF)
        cutoff = self._cutoff(_HEAD_CUTOFF if head else lowest)
        most = MOST_OF_A_CLASS if head else math.inf
        return [
            ~(rows[:, _SCORE] <= cutoff + self.score_gap) & (rank_in_class(rows[:, _CLASS]) < most)
            for rows in (found, wanted)
        ]

    def _cutoff(self, guess: float) -> float:
        return guess if self.cutoff is None else self.cutoff


def _cornered(rows: np.ndarray, centred: bool) -> np.ndarray:
    """With each box as its lowest corner and its highest."""
    first, second = rows[..., :2], rows[..., 2:4]
    if centred:
        first, second = first - second / 2, first + second / 2
    return np.concatenate([np.minimum(first, second), np.maximum(first, second), rows[..., 4:]], axis=-1)


def _reshaped(tensors: Tensors, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if tensors[name].size != math.prod(shape):
        raise Mismatch(f"need {math.prod(shape)} values in {name!r}, which has the shape {tensors[name].shape}")
    return tensors[name].reshape(shape)


def _overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Intersection over union. Boxes with no area overlap only if they are the same."""
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared = sides.clip(min=0).prod(axis=-1)
    union = sum((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (ours, theirs)) - shared
    return np.divide(shared, union, out=np.isclose(ours, theirs, 1e-2).all(axis=-1).astype(float), where=union > 0)
