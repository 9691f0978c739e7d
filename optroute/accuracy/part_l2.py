"""The default metric: each part of an output against its own scale, so that large values cannot hide small ones.

It finds the parts from the reference's values, and knows no model. Its error is the largest over these parts:

- An item of the batch or a vector along the last axis, which finds one wrong row in a large batch.
- The detail of a vector whose mean is far above its spread, as with logits that all lie near -100.
- A slice along any axis, which finds scores beside boxes, one channel or one token.
- The same slices without the values above a wide gap in magnitude, which finds logits among masks.
- The values of one magnitude wherever they lie, which finds small values scattered among large ones.

Honest rounding must pass. So a part gets a small scale of its own only if chance cannot explain it, every scale has a
floor because FP16 loses faint values, and channels that ReLU has mostly killed are measured against livelier ones.
scripts/benchmarks/accuracy_rates.py measures what the constants here and in slices.py give.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from optroute.accuracy.comparison import Difference
from optroute.accuracy.norms import detail_l2, item_l2, row_l2
from optroute.accuracy.slices import CHANCE, SHORT, slice_errors

_FAINT = 0.02
_FAINT_IF_SIGNED = 1e-4
"""The faint size for values of both signs, which is about FP16's smallest normal number."""
_SLICE_ALLOWANCE = 3
_BAND_ALLOWANCE = 2
_BAND_WIDTH = 4
_GAP = 10
_DENSE = 0.8
_MOST_GAPS = 3
_FLOAT32 = np.finfo(np.float32)
_by_error = attrgetter("error")


def part_l2(actual: np.ndarray, expected: np.ndarray, peers: list[np.ndarray], masked: np.ndarray) -> Difference:
    """`peers` has the references of other samples. Where `masked` is true, a mask has been replaced by zero."""
    # After ReLU, the size of a short vector says nothing of its rounding errors.
    by_rows = item_l2 if np.count_nonzero(expected) + np.count_nonzero(masked) < _DENSE * expected.size else row_l2
    located, sizes, errors = [by_rows(actual, expected)], np.abs(expected), np.abs(actual - expected)
    if not (errors.any() and sizes.any()):
        return located[0]
    distinct, faint = distinct_sizes(sizes), _FAINT * min(1.0, float(sizes.max()))
    located.append(detail_l2(actual, expected, SHORT, faint))
    slices = list(slice_errors(sizes, errors, list(map(np.abs, peers)), masked, faint))
    for ceiling in below_gaps(distinct):
        slices += _errors_below(ceiling, sizes, errors, masked, distinct, faint)
    located += [found._replace(error=found.error / _SLICE_ALLOWANCE) for found in slices]
    worst = max([*located, *_band_errors(expected, sizes, errors, distinct, faint)], key=_by_error)
    # An index tells the user more than a magnitude does, and a few bad slices more than many.
    telling = (found for found in located if found.place and found.error > worst.error / 5)
    return Difference(worst.error, max(telling, key=lambda found: found.error / found.extent, default=worst).place)


def distinct_sizes(sizes: np.ndarray) -> np.ndarray:
    """The positive ones, sorted. They are rounded to float32, which sorts in half the time."""
    return np.unique(sizes[sizes > 0].clip(_FLOAT32.tiny, _FLOAT32.max).astype(np.float32)).astype(np.float64)


def below_gaps(distinct: np.ndarray) -> np.ndarray:
    """Sizes that lie in a wide gap, above which come only masks or outliers."""
    ratios = distinct[:-1] / distinct[1:]
    gaps = np.flatnonzero(ratios < 1 / _GAP)
    return 2 * distinct[gaps[(gaps + 1) * np.log(ratios[gaps]) < math.log(CHANCE)]][-_MOST_GAPS:]


def _errors_below(
    ceiling: float, sizes: np.ndarray, errors: np.ndarray, masked: np.ndarray, distinct: np.ndarray, faint: float
) -> Iterator[Difference]:
    """The errors of the values below the ceiling, less the few large ones that strayed there with their rounding."""
    below = sizes <= ceiling
    rounding, strays = 2 * errors[~below].max(initial=0), ceiling * _density_above(ceiling, distinct)
    below &= sizes > 0
    suspects = np.flatnonzero(below & (errors <= rounding))
    most = bisect_left(
        range(np.count_nonzero(below) // 4), True, key=lambda count: _is_beyond_chance(count + 1, strays)
    )
    below.flat[suspects[np.argsort(-errors.flat[suspects])[:most]]] = False
    if below.any():
        sizes, errors, masked = sizes * below, errors * below, masked | (sizes > ceiling)
        yield from slice_errors(sizes, errors, [], masked, faint)
        if _is_beyond_chance(len(np.unique(sizes[below][:SHORT])), strays / 2):
            yield Difference(float(errors.max() / (sizes.max() + faint)), _of_size(sizes.max() / distinct[-1]))


def _band_errors(
    expected: np.ndarray, sizes: np.ndarray, errors: np.ndarray, distinct: np.ndarray, faint: float
) -> Iterator[Difference]:
    """The median error of each band of magnitudes that has more values than larger ones would stray into it."""
    top, least = sizes.max(), min(faint, _FAINT_IF_SIGNED)
    while top > least / 10:
        edges = top * float(_BAND_WIDTH) ** np.arange(-1, 4)
        count, _, *higher = np.diff(np.searchsorted(distinct, edges, side="right"))
        strays = 2 * top * _density_above(top, distinct)
        if _is_beyond_chance(count, strays) and (inside := (sizes > top / _BAND_WIDTH) & (sizes <= top)).any():
            # Faint scores have one sign, and quiet stretches of a signal fade into loud ones. This is neither.
            is_own_scale = top < faint and sum(higher) < count / 4 and abs(np.sign(expected[inside]).mean()) < 0.5
            error = float(np.median(errors[inside] / (sizes[inside] + (least if is_own_scale else faint))))
            yield Difference(error / _BAND_ALLOWANCE, _of_size(top / distinct[-1] / 2) if strays else None)
        top /= _BAND_WIDTH


def _density_above(floor: float, distinct: np.ndarray) -> float:
    """How many values above the floor would fall into each unit of size near zero, were they spread evenly.

    It is the highest for any band of them.
    """
    edges = floor * float(_BAND_WIDTH) ** np.arange(max(0, math.log(distinct[-1] / floor, _BAND_WIDTH)) + 2)
    return float((np.diff(np.searchsorted(distinct, edges, side="right")) / np.diff(edges)).max())


def _of_size(share: float) -> str:
    return f"whose values are about {share:.0e} of the largest"


def _is_beyond_chance(count: int, mean: float) -> bool:
    """Whether a count is too far above its mean to be chance, by Chernoff's bound on a Poisson count."""
    return count > mean and (not mean or count - mean - count * math.log(count / mean) < math.log(CHANCE))
