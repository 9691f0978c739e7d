"""Numbers that a half precision cannot hold: a mask's fill must stay finite, and a divisor's guard above zero."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from onnx import NodeProto, helper, numpy_helper

from optroute.families.editing import Edit, Graph, attribute
from optroute.families.mixed_precision.halves import TYPES, is_other_float
from optroute.families.mixed_precision.parts import MOVING
from optroute.workload.model.graph import bodies

_ROOM = 7 / 8
"""A fill becomes this share of the largest number, so that it stays finite when a score is added to it."""
_CARRYING = {
    *MOVING,
    *("Expand", "Tile", "Concat", "Pad", "Trilu", "Gather", "ScatterND", "ScatterElements", "CastLike", "Where", "If"),
    *("Add", "Sub", "Mul", "Neg", "Min", "Max", "Clip"),
}
"""These hand an extreme number on. Others, such as a softmax or a division, use it up."""


def rounded(value: np.ndarray, half: str) -> np.ndarray:
    """No finite value becomes infinite, and no other than zero becomes zero."""
    value, (least, largest) = np.asarray(value), _limits(half)
    with np.errstate(over="ignore"):
        result = value.astype(helper.tensor_dtype_to_np_dtype(TYPES[half]))
    lost = np.flatnonzero(((result == 0) & (value != 0)) | np.isinf(result))
    exact = value.flat[lost].astype(np.float32)
    result.flat[lost] = np.where(np.isinf(exact), exact, np.sign(exact) * np.clip(np.abs(exact), least, largest))
    return result


class Extremes:
    """Follows the stored numbers that `half` cannot hold through the nodes that are in another precision."""

    def __init__(self, graph: Graph, half: str) -> None:
        self._graph, self._half = graph, half
        self._reached: set[str] = set()

    def follow(self, node: NodeProto) -> None:
        if node.op_type == "ConstantOfShape":
            fill = attribute(node, "value")
            if fill is not None and self._is_extreme(numpy_helper.to_array(fill)):
                self._reached.update(node.output)
        elif node.op_type in _CARRYING and self._graph.constant(node.output[0]) is None:
            sources = (*node.input, *(value.name for body in bodies(node) for value in body.output))
            if any(map(self.may_be_in, sources)):
                self._reached.update(node.output)

    def may_be_in(self, name: str) -> bool:
        if not is_other_float(self._graph, name, self._half):
            return False
        value = self._graph.constant(name)
        return name in self._reached if value is None else self._is_extreme(value)

    def limited(self, edit: Edit, name: str) -> str:
        """A computed tensor, brought within the limits at run time if it may lie beyond them."""
        if name not in self._reached:
            return name
        dtype = helper.tensor_dtype_to_np_dtype(self._graph.types[name])
        least, largest = (edit.constant(f"{name}/limit", np.array(limit, dtype)) for limit in _limits(self._half))
        size = edit.add("Min", edit.add("Max", edit.add("Abs", name), least), largest)
        return edit.add("Mul", edit.add("Sign", name), size)

    def _is_extreme(self, value: np.ndarray) -> bool:
        """By its largest finite magnitude, since ordinary weights have a few tiny values too."""
        peak = max(float(value.max(initial=0)), -float(value.min(initial=0)))
        if not np.isfinite(peak):
            return self._is_extreme(value[np.isfinite(value)])
        least, largest = _limits(self._half)
        return 0 < peak < least or peak > largest / _ROOM


def _limits(half: str) -> tuple[float, float]:
    facts = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(TYPES[half]))
    return float(facts.smallest_subnormal), _ROOM * float(facts.max)
