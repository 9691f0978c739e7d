"""How far one output is from its reference. Every metric is an error: 0 is perfect, and lower is better."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.logits import moved_probability
from optroute.accuracy.masks import agreed_masks
from optroute.accuracy.norms import relative_l2, row_l2
from optroute.accuracy.part_l2 import part_l2
from optroute.accuracy.pooled_cosine import pooled_cosine
from optroute.errors import InputError
from optroute.text import suggestion

DEFAULT_METRIC = "part-l2"


def _l0(actual: np.ndarray, expected: np.ndarray, atol: float, rtol: float) -> float:
    atol, rtol = float(np.float32(atol)), float(np.float32(rtol))  # As trtexec rounds them.
    return np.mean(np.abs(actual - expected) > atol + rtol * np.abs(expected))


def _cos(actual: np.ndarray, expected: np.ndarray) -> float:
    divisor = np.linalg.norm(actual) * np.linalg.norm(expected)
    return 1.0 if divisor < 1e-12 else float(np.maximum(0, 1 - np.vdot(actual, expected) / divisor))


def _top_k(actual: np.ndarray, expected: np.ndarray, k: int, axis: int) -> float:
    """The share of the k highest that are not among the reference's. Its ties count as agreeing."""
    if not -expected.ndim <= axis < expected.ndim or k >= expected.shape[axis]:
        raise InputError(f"The top {k} along axis {axis} of shape {expected.shape} tell nothing. Change k or the axis.")
    actual, expected = (np.moveaxis(np.nan_to_num(tensor), axis, -1) for tensor in (actual, expected))
    picked = np.take_along_axis(expected, np.argpartition(actual, -k)[..., -k:], -1)
    return float(np.mean(picked < np.partition(expected, -k)[..., -k, None]))


def _set(actual: np.ndarray, expected: np.ndarray, axis: int) -> float:
    """The share of slices along the axis that only one side has."""
    if not -expected.ndim <= axis < expected.ndim:
        raise InputError(f"The shape {expected.shape} has no axis {axis}. Change the axis.")
    if actual.ndim != expected.ndim or np.any(np.delete(actual.shape, axis) != np.delete(expected.shape, axis)):
        raise Mismatch(f"has the shape {actual.shape}, and its reference {expected.shape}")
    ours, theirs = (Counter(tuple(row.flat) for row in np.moveaxis(tensor, axis, 0)) for tensor in (actual, expected))
    return 1 - (ours & theirs).total() / (ours | theirs).total() if ours or theirs else 0.0


@dataclass(frozen=True)
class Metric:
    error: Callable[..., float | Difference]
    threshold: float | None
    """The default threshold. None where the error has the output's own unit, so that none would suit every model."""
    options: tuple[tuple[str, Any], ...] = ()
    """The metric's options, with their defaults."""
    compares: bool = False
    """Whether the metric only compares values. The others do arithmetic, and get finite float64."""
    for_any_type: bool = True
    any_length: bool = False
    takes_inputs: bool = False
    scales_locally: bool = False
    """Whether the metric tells masks from values, and learns the scale of a slice from other samples too."""


METRICS = {
    "part-l2": Metric(part_l2, 0.03, for_any_type=False, scales_locally=True),
    "row-l2": Metric(row_l2, 0.03, for_any_type=False),
    "relative-l2": Metric(relative_l2, 0.01, for_any_type=False),
    "pooled-cos": Metric(pooled_cosine, 0.001, (("mask", None),), for_any_type=False, takes_inputs=True),
    "top-k": Metric(_top_k, 0.0, (("k", 1), ("axis", -1)), compares=True, for_any_type=False),
    "exact": Metric(lambda actual, expected: np.mean((actual != expected) & (expected == expected)), 0, compares=True),
    "set": Metric(_set, 0.0, (("axis", 0),), compares=True, any_length=True),
    "l0": Metric(_l0, 0.0, (("atol", 1e-5), ("rtol", 1e-5))),
    "l1": Metric(lambda actual, expected: np.mean(np.abs(actual - expected)), None),
    "l2": Metric(lambda actual, expected: np.mean(np.square(actual - expected)), None),
    "lInf": Metric(lambda actual, expected: np.max(np.abs(actual - expected)), None),
    "cos": Metric(_cos, 1e-4),
}
MEANINGS = {
    "part-l2": (
        "The worst relative error of any part of the output. "
        "Logits have [a further check](accuracy.md#a-rule-for-each-sample)."
    ),
    "row-l2": "The worst relative L2 error of a batch item, or a fifth of that of a vector along the last axis.",
    "relative-l2": "`norm(a-r) / norm(r)`",
    "pooled-cos": "1 minus the cosine of the mean over the tokens that the input `mask` keeps, in the worst row.",
    "top-k": "The share of the k highest of `a` that are not among the k highest of `r`.",
    "exact": "The share of elements that differ.",
    "set": "The share of rows that only one side has, as for the indices from NonZero or NMS.",
    "l0": "The share of elements with `abs(a-r) > atol + rtol*abs(r)`.",
    "l1": "`mean(abs(a-r))`",
    "l2": "`mean((a-r)^2)`",
    "lInf": "`max(abs(a-r))`",
    "cos": "`1 - dot(a,r) / (norm(a)*norm(r))`",
}
"""For the page of options, with `a` the output and `r` its reference."""


def metric_named(name: str) -> str:
    """A metric's own spelling, from any that people use."""
    spellings = {known.lower().replace("-", ""): known for known in METRICS} | {"cosine": "cos", "rell2": "relative-l2"}
    if known := spellings.get(name.strip().lower().replace("-", "").replace("_", "")):
        return known
    raise InputError(f"There is no accuracy metric {name!r}. {suggestion(name, METRICS)}")


def is_floating(dtype: str) -> bool:
    return "float" in dtype


def non_finite(tensor: np.ndarray) -> np.ndarray:
    return ~np.isfinite(tensor) if is_floating(tensor.dtype.name) else np.zeros(tensor.shape, bool)


def require_finite(actual: np.ndarray, expected: np.ndarray) -> None:
    """Refuse NaN or infinity that the reference lacks, in an output whose elements need not line up."""
    if non_finite(actual).any() and not non_finite(expected).any():
        raise Mismatch("holds NaN or infinity, and its reference holds none")


def require_alike(actual: np.ndarray, expected: np.ndarray) -> None:
    """Require the reference's shape, with NaN and infinity in the same places."""
    if actual.shape != expected.shape:
        raise Mismatch(f"has the shape {actual.shape}, and its reference {expected.shape}")
    ours, theirs = non_finite(actual), non_finite(expected)
    if (ours & ~theirs).any():
        raise Mismatch("holds NaN or infinity where its reference has none")
    if theirs.any() and not np.array_equal(_wide(actual[theirs]), _wide(expected[theirs]), equal_nan=True):
        raise Mismatch("lacks the NaN or infinity that its reference holds")


def difference(metric: str, output: str, sample: Sample, **options: Any) -> Difference:
    """One output's error. A wrong shape, or NaN or infinity in the wrong place, raises `Mismatch`."""
    chosen, actual, expected = METRICS[metric], sample.outputs[output], sample.reference[output]
    if chosen.scales_locally and actual.shape == expected.shape:
        actual, expected = (_wide(np.atleast_1d(tensor)) for tensor in (actual, expected))
        masked = options["masked"] = agreed_masks(actual, expected)
        if masked.any():
            actual, expected = np.where(masked, 0, actual), np.where(masked, 0, expected)
    (require_finite if chosen.any_length else require_alike)(actual, expected)
    if not expected.size and not chosen.any_length:
        return Difference(0.0)
    options = {**dict(chosen.options), **options}
    if chosen.takes_inputs:
        options["inputs"] = sample.inputs
    if chosen.scales_locally:
        options["peers"] = list(map(finite_values, sample.peers.get(output, ())))
    actual, expected = map(_comparable if chosen.compares else finite_values, (actual, expected))
    with np.errstate(all="ignore"):
        found = chosen.error(actual, expected, **options)
        if chosen.scales_locally and "logit" in output.lower():
            found = max(found, moved_probability(actual, expected, options["masked"]), key=attrgetter("error"))
    return found if isinstance(found, Difference) else Difference(float(found))


def finite_values(tensor: np.ndarray) -> np.ndarray:
    """The tensor in float64, with zeros for NaN and infinity."""
    wide, lacking = _wide(np.atleast_1d(tensor)), non_finite(tensor)
    return np.where(lacking, 0, wide) if lacking.any() else wide


def _comparable(tensor: np.ndarray) -> np.ndarray:
    return np.atleast_1d(_wide(tensor) if is_floating(tensor.dtype.name) else tensor)


def _wide(tensor: np.ndarray) -> np.ndarray:
    return tensor.astype(np.float64, copy=False)
