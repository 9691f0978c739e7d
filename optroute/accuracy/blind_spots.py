"""Parts of an output that the user's metric cannot see, found by destroying them in a copy of the reference."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from optroute.accuracy.comparison import Sample
from optroute.accuracy.gate import Tolerance, passes
from optroute.accuracy.metrics import DEFAULT_METRIC, difference, finite_values, non_finite
from optroute.accuracy.part_l2 import below_gaps, distinct_sizes
from optroute.accuracy.pooled_cosine import kept_tokens
from optroute.accuracy.slices import SHORT, divisions, peaks_along

_FAR_SMALLER = 50
_ALL_ZEROS = 0.2
"""The default metric gives about 0.33 for a part that is all zeros, and less for one that is faint anyway."""


def blind_spot(rule: Tolerance, sample: Sample) -> str | None:
    """A warning, if the rule would pass this sample's reference with a part of it set to zero."""
    name, expected = rule.output, sample.reference[rule.output]
    for place in _faint_places(np.abs(finite_values(expected))) if expected.ndim and expected.size else ():
        damaged = sample._replace(outputs={name: np.where(place & ~non_finite(expected), 0, expected)})
        if passes(rule, damaged) and (seen := difference(DEFAULT_METRIC, name, damaged)).error > _ALL_ZEROS:
            return (
                f"The metric {rule.metric} at a threshold of {rule.threshold:g} cannot see the part {seen.place} of "
                f"output {name!r}: that part is far smaller than the rest, and would pass even if it were all zeros. "
                f"The default rule sees it: --tolerance {name}={DEFAULT_METRIC},0.03"
            )
    return None


def missing_mask(rule: Tolerance, sample: Sample) -> str | None:
    shape = sample.reference[rule.output].shape
    if "mask" in rule.options and len(shape) >= 3 and kept_tokens(shape, sample.inputs, rule.options["mask"]) is None:
        return (
            f"No input looks like an attention mask for output {rule.output!r}, so {rule.metric} pools every token, "
            f"padding too. If there is one, name it: --tolerance {rule.output}=mask=INPUT"
        )
    return None


def _faint_places(sizes: np.ndarray) -> Iterator[np.ndarray]:
    for axis, length in enumerate(sizes.shape):
        peaks = peaks_along(axis, sizes)
        for groups in divisions(length, sizes.size < SHORT * length):
            small = np.isin(np.arange(length), groups[peaks[groups].max(1) < peaks.max() / _FAR_SMALLER])
            if peaks[small].any() and sizes.size // length * groups.shape[1] > 1:
                yield small.reshape(-1, *[1] * (sizes.ndim - axis - 1))
    for ceiling in below_gaps(distinct_sizes(sizes)):
        yield sizes <= ceiling
