"""Errors in the L2 norm, relative to the reference."""

from __future__ import annotations

import math

import numpy as np

from optroute.accuracy.comparison import Difference, index_text

_LAST_AXIS_ALLOWANCE = 5
_DETAIL_ALLOWANCE = 10
_LARGE_MEAN = 3
_ROUNDING_OF_MEAN = 0.01
_SCALE_OF_ZEROS = 1e-3


def relative_l2(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or _SCALE_OF_ZEROS))


def item_l2(actual: np.ndarray, expected: np.ndarray) -> Difference:
    return _worst_row(actual, expected, 1)


def row_l2(actual: np.ndarray, expected: np.ndarray) -> Difference:
    """The worst item of the batch. A vector along the last axis counts too, with more allowance as it is noisier."""
    items = item_l2(actual, expected)
    if expected.ndim < 3:
        return items
    error, place, _ = _worst_row(actual, expected, expected.ndim - 1)
    return Difference(error / _LAST_AXIS_ALLOWANCE, place) if error / _LAST_AXIS_ALLOWANCE > items.error else items


def detail_l2(actual: np.ndarray, expected: np.ndarray, shortest: int, faint: float) -> Difference:
    """The worst vector along the last axis, less its mean, among those whose mean is large enough to hide the rest."""
    grid = expected.shape[:-1] if expected.ndim and expected.shape[-1] >= shortest else ()
    errors, rows = _as_rows(actual - expected, grid), _as_rows(expected, grid)
    means, spreads = np.abs(rows.mean(axis=1)), rows.std(axis=1)
    # A flat stretch of a feature map has the rounding errors of the others.
    scales = np.maximum(spreads, spreads.mean()) + _ROUNDING_OF_MEAN * means + faint
    shares = (means > _LARGE_MEAN * spreads) * errors.std(axis=1) / scales
    return _largest(shares / _DETAIL_ALLOWANCE, grid, expected.ndim)


def _worst_row(actual: np.ndarray, expected: np.ndarray, leading_axes: int) -> Difference:
    grid = expected.shape[:leading_axes]
    by_row = (_as_rows(tensor, grid) for tensor in (actual - expected, expected))
    errors, norms = (np.sqrt(np.einsum("ij,ij->i", tensor, tensor)) for tensor in by_row)
    # Rounding errors do not shrink with a row that happens to be near zero, as short rows often are.
    floor = min(norms.mean() * max(0.25, 1.5 / math.sqrt(expected.size / len(norms))), norms.max()) or _SCALE_OF_ZEROS
    return _largest(errors / np.maximum(norms, floor), grid, expected.ndim)


def _as_rows(tensor: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """One row for each index into `grid`, the shape of the tensor's leading axes."""
    return tensor.reshape(math.prod(grid), -1)


def _largest(errors: np.ndarray, grid: tuple[int, ...], dimensions: int) -> Difference:
    """The largest of the rows' errors, with its row's index if there are several."""
    place = dict(enumerate(np.unravel_index(errors.argmax(), grid)))
    return Difference(float(errors.max()), index_text(place, dimensions) if len(errors) > 1 else None)
