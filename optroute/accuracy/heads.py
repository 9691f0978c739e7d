"""A detector's raw head: one tensor in which each box is followed by one score for each class."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MOST_OF_A_CLASS = 1000
"""Only so many of the highest scores need a partner, and twice as many can be one. That bounds the memory needed."""
_ROUNDING = 1e-3
"""A fast sigmoid can end just outside 0 and 1."""
_FAR_FAINTER = 3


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
    if not layout and _is_a_list_of_detections(reference):
        return None
    axis = {"rows": -1, "columns": -2}[layout] if layout else _likelier_axis(reference)
    images = _by_image(reference, axis)
    boxes, outside = images[..., :4], np.abs(images[..., 4:] - 0.5) > 0.5 + _ROUNDING
    logits = bool(outside.any())
    # Where a true score comes first, what follows is no logits but keypoints or the coefficients of masks.
    if images.shape[-1] <= 4 or (logits and not (layout and outside[..., 0].any())):
        return None
    return Head(axis, centred=bool(np.any(boxes[..., 2:] < boxes[..., :2])), logits=logits)


def _likelier_axis(reference: np.ndarray) -> int:
    """Boxes from 0 to 1 look like scores. But scores are often far fainter, and else the boxes outnumber them."""

    def evidence(axis: int) -> tuple[bool, float, int]:
        sizes = np.abs(_by_image(reference, axis))
        if sizes.shape[-1] <= 4:
            return False, 0, 0
        contrast = sizes[..., :4].mean() / (sizes[..., 4:].mean() + _ROUNDING)
        return True, contrast if contrast > _FAR_FAINTER else 0, -sizes.shape[-1]

    return max((-1, -2), key=evidence)


def rank_in_class(classes: np.ndarray) -> np.ndarray:
    """For each row, how many rows before it have its class."""
    order = np.argsort(classes, kind="stable")
    return (np.arange(len(order)) - np.searchsorted(classes[order], classes[order]))[np.argsort(order)]


def _is_a_list_of_detections(reference: np.ndarray) -> bool:
    """Rows of a box, perhaps a score, and perhaps a class, which is a whole number."""
    if reference.shape[-1] == 5 and np.count_nonzero(reference[..., 4], axis=-1).max() > MOST_OF_A_CLASS:
        return False  # So many are the head of one class.
    return 4 <= reference.shape[-1] <= 6 and not np.any(reference[..., 5:].astype(np.float64) % 1 > 0)


def _by_image(tensor: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(tensor.astype(np.float64), axis, -1)
    return rows.reshape(math.prod(rows.shape[:-2]), *rows.shape[-2:])
