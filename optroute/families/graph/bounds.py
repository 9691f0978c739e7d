"""What a graph proves about a mask, whatever the inputs and their shapes, by interval arithmetic.

Each tensor gets a range for all of its values, and one for its first column, which is index 0 of the last axis. A mask
is zero if the first range is, and it leaves every row a key if its first column does, as a causal mask's does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from optroute.families.graph.folding import constant, dims, operator_of, scalar

_DEEPEST = 48
"""A mask is a few operators away from its sources. This keeps the search out of the layers before it."""


class Range(NamedTuple):
    low: float
    high: float

    def joined(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))


class Bounds(NamedTuple):
    whole: Range
    first_column: Range


ANY, ZERO, TRUE, EITHER = Range(-math.inf, math.inf), Range(0, 0), Range(1, 1), Range(0, 1)


def range_of_choice(condition: Range, if_true: Range, if_false: Range) -> Range:
    return {TRUE: if_true, ZERO: if_false}.get(condition) or if_true.joined(if_false)


def _range_of(values: np.ndarray) -> Range:
    low, high = (float(values.min()), float(values.max())) if values.size else ANY
    return Range(low, high) if low <= high else ANY  # NaN compares false.


def _at_corners(function: Callable[..., float]) -> Callable[..., Range]:
    """For a function that is monotonic in each argument."""
    return lambda *ranges: _range_of(np.array([function(*corner) for corner in product(*ranges)], float))


def _equal(a: Range, b: Range) -> Range:
    return ZERO if a.high < b.low or b.high < a.low else TRUE if a == b and a.low == a.high else EITHER


_ELEMENTWISE: dict[str, Callable[..., Range]] = {
    "Add": _at_corners(lambda a, b: a + b),
    "Sub": _at_corners(lambda a, b: a - b),
    "Mul": _at_corners(lambda a, b: a * b),
    "Less": _at_corners(lambda a, b: a < b),
    "LessOrEqual": _at_corners(lambda a, b: a <= b),
    "Greater": _at_corners(lambda a, b: a > b),
    "GreaterOrEqual": _at_corners(lambda a, b: a >= b),
    "And": _at_corners(min),
    "Or": _at_corners(max),
    "Not": _at_corners(lambda a: 1 - a),
    "Equal": _equal,
    "Where": range_of_choice,
}
_WIDE = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)
"""Arithmetic in any other type may wrap around or overflow."""
_RESHAPING = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")
_SELECTING = ("Slice", "Gather", "GatherElements", "GatherND", "Transpose", *_RESHAPING)


class Prover:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self._known: dict[ir.Value, Bounds] = {}

    def bounds(self, value: ir.Value | None, depth: int = 0) -> Bounds:
        if value is None:
            return Bounds(ANY, ANY)
        if value not in self._known:
            found = self._derived(value, depth + 1) if depth < _DEEPEST else None
            unknown = EITHER if value.dtype == ir.DataType.BOOL else ANY
            self._known[value] = found or Bounds(unknown, unknown)
        return self._known[value]

    def _derived(self, value: ir.Value, depth: int) -> Bounds | None:
        operator, inputs = operator_of(value)
        array = self._weights.get(str(value.name), constant(value))
        node = value.producer()
        if node and operator == "ConstantOfShape":
            fill = node.attributes.get_tensor("value")
            array = np.zeros(1) if fill is None else fill.numpy()
        if array is not None:
            return Bounds(_range_of(array), _range_of(np.atleast_1d(array)[..., :1]))
        if operator in ("Shape", "Size"):
            return Bounds(Range(0, math.inf), Range(0, math.inf))
        if node is None or operator not in (*_ELEMENTWISE, *_SELECTING, "Expand", "Tile", "Cast", "Range", "Trilu"):
            return None
        if operator in ("Add", "Sub", "Mul") and value.dtype not in _WIDE:
            return None
        first = self.bounds(inputs[0], depth)
        if operator in _ELEMENTWISE:
            others = (self.bounds(each, depth) for each in inputs[1:])
            return Bounds(*map(_ELEMENTWISE[operator], first, *others))
        if operator in _SELECTING:
            return first if _keeps_first_column(value) else Bounds(first.whole, first.whole)
        if operator == "Cast":
            return _cast(first, inputs[0], value)
        if operator == "Range":
            is_rising = (scalar(inputs[2]) or 0) > 0
            return Bounds(Range(first.whole.low, math.inf), first.whole) if is_rising else None
        if operator == "Trilu":
            diagonal = self.bounds(inputs[1], depth).whole if any(inputs[1:]) else ZERO
            return _triangle(first, diagonal, bool(node.attributes.get_int("upper", 1)))
        return first


def _keeps_first_column(value: ir.Value) -> bool:
    operator, inputs = operator_of(value)
    before = dims(inputs[0])
    if operator in _RESHAPING:  # Rows of the same length are the same rows.
        return bool(before) and before[-1] is not None and before[-1:] == dims(value)[-1:]
    if operator != "Slice" or not before or len(inputs) < 4 or (axes := constant(inputs[3])) is None:
        return False
    last = axes % len(before) == len(before) - 1
    starts, steps = constant(inputs[1]), constant(inputs[4]) if any(inputs[4:]) else np.ones_like(axes)
    return not last.any() or (starts is not None and steps is not None and starts[last] == 0 and steps[last] > 0)


def _cast(bounds: Bounds, source: ir.Value | None, result: ir.Value) -> Bounds | None:
    """A cast to a narrow type or to integers may wrap or round, so it proves something only of zeros and ones."""
    if result.dtype == ir.DataType.BOOL:
        return Bounds(*(_ELEMENTWISE["Not"](_equal(each, ZERO)) for each in bounds))
    before = None if source is None else source.dtype
    is_exact = before in (result.dtype, ir.DataType.BOOL) or bounds.whole in (ZERO, TRUE)
    return bounds if is_exact or (before, result.dtype) == (ir.DataType.INT32, ir.DataType.INT64) else None


def _triangle(bounds: Bounds, diagonal: Range, is_upper: bool) -> Bounds:
    whole = bounds.whole.joined(ZERO)
    if is_upper:
        return Bounds(whole, ZERO if diagonal.low > 0 else whole)
    return Bounds(whole, bounds.first_column if diagonal.low >= 0 else whole)
