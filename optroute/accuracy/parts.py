"""The default metric: each part of an output against its own scale, so that large values cannot hide small ones.

A part is an item of the batch, a slice along an axis, or the values of one magnitude wherever they lie.
docs/accuracy.md has the method, and the error rates that the constants here and in slices.py give.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from optroute.accuracy.comparison import Difference
from optroute.accuracy.norms import row_l2
from optroute.accuracy.slices import CHANCE, slice_errors

_FAINT = 0.02
_SLICE_ALLOWANCE = 3
_BAND_ALLOWANCE = 2
_BAND_WIDTH = 4
_GAP = 10
_MOST_GAPS = 3
_MASK, _MASK_IN_FP16 = -1e9, -9e3
_by_error = attrgetter("error")


def part_l2(actual: np.ndarray, expected: np.ndarray, earlier: list[np.ndarray]) -> Difference:
    """`earlier` has the references of other samples."""
    located, sizes, errors = [row_l2(actual, expected)], np.abs(expected), np.abs(actual - expected)
    if not (errors.any() and sizes.any()):
        return located[0]
    distinct, faint = np.unique(sizes[sizes > 0]), faint_level(sizes)
    others = [np.abs(other) for other in earlier if other.shape == expected.shape]
    slices = list(slice_errors(sizes, errors, others, faint))
    for ceiling in below_gaps(distinct):
        below = (sizes > 0) & (sizes <= ceiling)
        slices += slice_errors(sizes * below, errors * below, [], faint)
    located += [Difference(error / _SLICE_ALLOWANCE, part) for error, part in slices]
    worst = max([*located, *_band_errors(sizes, errors, distinct, faint)], key=_by_error)
    # An index tells the user more than a magnitude does.
    place = max((found for found in located if found.part), key=_by_error, default=worst)
    return Difference(worst.error, place.part if place.error > worst.error / 5 else worst.part)


def faint_level(sizes: np.ndarray) -> float:
    """What is added to every part's scale, since FP16 rightly loses faint scores and probabilities."""
    return _FAINT * min(1.0, float(sizes.max()))


def below_gaps(distinct: np.ndarray) -> np.ndarray:
    """The sizes above which, after a wide gap, come only masks or outliers. `distinct` is sorted and positive."""
    ratios = distinct[:-1] / distinct[1:]
    gaps = np.flatnonzero(ratios < 1 / _GAP)
    return distinct[gaps[(gaps + 1) * np.log(ratios[gaps]) < math.log(CHANCE)]][-_MOST_GAPS:]


def without_masks(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """FP16 cannot hold a mask such as FP32's minimum. Whatever masks as well is right, and both become zero."""
    is_mask = expected <= _MASK
    if is_mask.all() or not is_mask.any() or np.abs(expected[~is_mask]).max() > -_MASK_IN_FP16:
        return actual, expected
    agreed = is_mask & (actual <= _MASK_IN_FP16)
    return np.where(agreed, 0, actual), np.where(agreed, 0, expected)


def _band_errors(sizes: np.ndarray, errors: np.ndarray, distinct: np.ndarray, faint: float) -> Iterator[Difference]:
    """The median error of each band of magnitudes that has more values than larger ones would stray into it."""
    top = distinct[-1]
    while top > faint / 100:
        first, last, far = np.searchsorted(distinct, [top / _BAND_WIDTH, top, top * _BAND_WIDTH], side="right")
        # A value of size s falls this low with a probability of about top / s. Twice that is allowed for.
        if _is_beyond_chance(last - first, 2 * top * np.sum(1 / distinct[far:])):
            inside = (sizes > top / _BAND_WIDTH) & (sizes <= top)
            error = float(np.median(errors[inside] / (sizes[inside] + faint))) / _BAND_ALLOWANCE
            part = (
                f"whose values are about {top / distinct[-1] / 2:.0e} of the largest" if far < len(distinct) else None
            )
            yield Difference(error, part)
        top /= _BAND_WIDTH


def _is_beyond_chance(count: int, mean: float) -> bool:
    """By Chernoff's bound on a Poisson count."""
    return count > mean and (not mean or count - mean - count * math.log(count / mean) < math.log(CHANCE))
