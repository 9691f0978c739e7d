"""A detector's raw head: one tensor in which each box is followed by one score for each class."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MOST_OF_A_CLASS = 1000
"""Only so many of the highest scores need a partner, and twice as many can be one. That bounds the memory needed."""


@dataclass(frozen=True)
class Head:
    axis: int
    """Along which the box and its scores lie: -1 for rows, -2 for columns."""
    centred: bool
    logits: bool

    def candidates(self, tensor: np.ndarray, cutoff: float) -> Iterator[np.ndarray]:
        """For each image, a row of box, score and class for each score above the cutoff, the highest first."""
        for image in _by_image(tensor, self.axis):
            scores = (1 + np.tanh(image[:, 4:] / 2)) / 2 if self.logits else image[:, 4:]
            slots, classes = np.nonzero(scores > cutoff)
            rows = np.column_stack([image[slots, :4], scores[slots, classes], classes])
            rows = rows[np.argsort(-rows[:, 4], kind="stable")]
            yield rows[rank_in_class(rows[:, 5]) < 2 * MOST_OF_A_CLASS]


def find_head(reference: np.ndarray, layout: str | None) -> Head | None:
    """How this output is laid out, or None where it is no head. `layout` is the user's word, if there is one."""
    if reference.ndim < 2 or not (layout or reference.size):
        return None
    if layout:
        axes = [-1 if layout == "rows" else -2]
    elif _is_a_list_of_detections(reference):
        return None
    else:  # Boxes from 0 to 1 look like scores. But most scores are faint, and boxes are not.
        axes = sorted((-1, -2), key=lambda axis: -np.abs(_by_image(reference, axis)[..., :4]).mean())
    for axis in axes:
        images = _by_image(reference, axis)
        boxes, scores = images[..., :4], images[..., 4:]
        logits = bool(np.any((scores < 0) | (scores > 1)))
        if images.shape[-1] > 4 and (layout or not logits):
            return Head(axis, centred=bool(np.any(boxes[..., 2:] < boxes[..., :2])), logits=logits)
    return None


def rank_in_class(classes: np.ndarray) -> np.ndarray:
    """For each row, how many rows before it have its class."""
    order = np.argsort(classes, kind="stable")
    return (np.arange(len(order)) - np.searchsorted(classes[order], classes[order]))[np.argsort(order)]


def _is_a_list_of_detections(reference: np.ndarray) -> bool:
    """Rows of a box, perhaps a score, and perhaps a class, which is a whole number."""
    return 4 <= reference.shape[-1] <= 6 and not np.any(reference[..., 5:].astype(np.float64) % 1 > 0)


def _by_image(tensor: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(tensor.astype(np.float64), axis, -1)
    return rows.reshape(math.prod(rows.shape[:-2]), *rows.shape[-2:])
