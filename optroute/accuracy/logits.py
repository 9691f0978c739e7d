"""Logits, whose errors count by their absolute size. Near 1,000, FP16's rounding alone changes the likeliest class."""

from __future__ import annotations

import numpy as np

from optroute.accuracy.comparison import Difference

_ALLOWANCE = 2
_VALUES_AT_ONCE = 2**20


def moved_probability(actual: np.ndarray, expected: np.ndarray, masked: np.ndarray) -> Difference:
    """The mean total variation distance between the softmaxes along the last axis, divided by the allowance."""
    rows = expected.size // expected.shape[-1]
    pieces = (
        np.array_split(tensor.reshape(rows, -1), min(rows, 1 + expected.size // _VALUES_AT_ONCE))
        for tensor in (actual, expected, masked)
    )
    moved = sum(np.abs(_softmax(a, mask) - _softmax(b, mask)).sum() / 2 for a, b, mask in zip(*pieces, strict=True))
    return Difference(float(moved / rows / _ALLOWANCE), "that its softmax sees")


def _softmax(logits: np.ndarray, masked: np.ndarray) -> np.ndarray:
    logits = np.where(masked, np.finfo(logits.dtype).min, logits)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
