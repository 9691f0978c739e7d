"""The ways to divide a tensor along an axis, and the error of each slice against its own scale."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from optroute.accuracy.comparison import Difference, index_text

CHANCE = 1e-5
"""Values that are small by chance have the rounding errors of large ones. Below this probability it is no chance."""
SHORT = 8
"""A slice with fewer values says little of its scale."""
_SHORTEST = 3
_LONGEST_PERIOD = 128
_RUN = 32
_SMALLER = 0.8
_NEGLIGIBLE = 20
_SPARSE_FLOOR = 0.25
_MANY_SPARSE = 32
_PEAKED, _PEAKED_FLOOR = 5, 2.5
_L2_WEIGHT = 2
_MOST_RELIEF = 3


def slice_errors(
    sizes: np.ndarray, errors: np.ndarray, peers: list[np.ndarray], masked: np.ndarray, faint: float
) -> Iterator[Difference]:
    """The worst slice of each division. `peers` has other samples' sizes, which lengthen slices that are short."""
    for axis, length in enumerate(sizes.shape):
        if length == 1:
            continue
        is_short = sizes.size < SHORT * length
        # Rows of zeros, which pad a list to a fixed length, say nothing of a slice's scale.
        is_pooled = peers and (is_short or np.count_nonzero(sizes.any(axis)) < SHORT)
        known = np.stack([sizes, *peers]) if is_pooled else sizes[None]
        peaks, worst = peaks_along(axis + 1, known), peaks_along(axis, errors)
        density = (_count_along(axis + 1, known > 0) + _count_along(axis, masked)) * length / known.size
        power, error_power = _mean_square_along(axis, sizes), _mean_square_along(axis, errors)
        for groups in divisions(length, is_short):
            if known.size // length * groups.shape[1] < _SHORTEST:
                continue
            peak, rms = peaks[groups].max(1), np.sqrt(power[groups].mean(1))
            floors = _floors(peak, rms, density[groups].mean(1), faint)
            shares = _shares(peak, worst[groups].max(1), floors, known, axis + 1, groups)
            # Among many values, a few have rounding errors far above the usual. The L2 error tells those apart.
            in_l2 = np.sqrt(error_power[groups].mean(1)) / rms
            shares = np.fmin(shares, np.maximum(_L2_WEIGHT * in_l2, shares / _MOST_RELIEF))
            bad = np.flatnonzero(shares >= shares.max() / 10)
            place = index_text({axis: _place(groups, groups[shares.argmax()], bad)}, sizes.ndim)
            yield Difference(float(shares.max()), place, len(bad) / len(groups))


def peaks_along(axis: int, tensor: np.ndarray) -> np.ndarray:
    return tensor.max(axis=tuple(other for other in range(tensor.ndim) if other != axis))


def _count_along(axis: int, flags: np.ndarray) -> np.ndarray:
    return np.count_nonzero(flags, axis=tuple(other for other in range(flags.ndim) if other != axis))


def _mean_square_along(axis: int, tensor: np.ndarray) -> np.ndarray:
    blocks = tensor.reshape(math.prod(tensor.shape[:axis]), tensor.shape[axis], -1)
    return np.einsum("ijk,ijk->j", blocks, blocks) * tensor.shape[axis] / tensor.size


def divisions(length: int, may_be_flattened: bool) -> Iterator[np.ndarray]:
    """The ways to divide an axis, each with one row of positions for each slice.

    A flattened axis may hold interleaved columns, or blocks.
    """
    positions = np.arange(length)
    yield positions[:, None]
    if may_be_flattened:
        for period in range(2, min(_LONGEST_PERIOD, length // 2) + 1):
            if length % period == 0:
                yield positions.reshape(-1, period).T
        if length >= 2 * _RUN:
            yield np.minimum(positions[::_RUN], length - _RUN)[:, None] + np.arange(_RUN)


def _floors(peaks: np.ndarray, rms: np.ndarray, density: np.ndarray, faint: float) -> np.ndarray:
    """What is added to each slice's scale.

    A few scores far above the rest come from an exponential, which magnifies errors. Channels that are mostly zeros
    have the errors of the livelier among them.
    """
    is_sparse = density <= 0.5
    left = peaks[is_sparse & (peaks > 0)]
    lively = np.quantile(left, 0.95) if len(left) >= _MANY_SPARSE else 0
    return faint * np.where(peaks > _PEAKED * rms, _PEAKED_FLOOR, 1) + is_sparse * lively


def _shares(
    peaks: np.ndarray, errors: np.ndarray, floors: np.ndarray, sizes: np.ndarray, axis: int, groups: np.ndarray
) -> np.ndarray:
    """Each slice's largest error over its scale. Peaks, unlike means, keep a few strong scores among many faint ones.

    The scale is that of a typical slice, unless the slice is larger, or is smaller than chance would make it.
    """
    typical = float(np.median(peaks[peaks > 0]))
    shares, on_own_scale = errors / (np.maximum(peaks, typical) + floors), errors / (peaks + floors)
    values_needed = math.log(CHANCE / len(peaks)) / np.log(peaks / typical)
    count = sizes.size // sizes.shape[axis] * groups.shape[1]
    may_matter = (peaks > 0) & (peaks < _SMALLER * typical) & (values_needed <= count) & (on_own_scale > shares.max())
    for at in np.flatnonzero(may_matter):
        values = sizes.take(groups[at], axis)
        if np.count_nonzero(np.unique(values)) >= values_needed[at]:
            # What ReLU or one of its smooth kin leaves of a channel is small, and its errors are not.
            is_sparse = np.count_nonzero(values > peaks[at] / _NEGLIGIBLE) < count / 2
            floor = max(floors[at], is_sparse * _SPARSE_FLOOR * min(typical, 1.0))
            shares[at] = max(shares[at], errors[at] / (peaks[at] + floor))
    return shares


def _place(groups: np.ndarray, worst: np.ndarray, bad: np.ndarray) -> str:
    """The worst slice. Where most of a range of slices, or of every nth, are about as bad, those."""
    if len(worst) > 1 and worst[1] > worst[0] + 1:
        return f"{worst[0]}::{worst[1] - worst[0]}"
    step = np.gcd.reduce(np.diff(bad))
    if len(worst) == 1 and step > 1 and len(bad) > max(2, len(groups) / step / 2):
        return f"{bad[0] % step}::{step}"
    is_range = bad[-1] - bad[0] < min(2 * len(bad), len(groups) - 1)
    first, last = (groups[bad[0], 0], groups[bad[-1], -1]) if is_range else (worst[0], worst[-1])
    return f"{first}:{last + 1}" if last > first else str(first)
