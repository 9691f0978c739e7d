"""Numbers that a half precision cannot hold: a mask's fill must stay finite, and a divisor's guard above zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import ml_dtypes
import numpy as np
from onnx import NodeProto, helper, numpy_helper

from optroute.families.mixed_precision.halves import TYPES, is_other_float
from optroute.families.mixed_precision.parts import MOVING
from optroute.onnx_graph.editing import Edit, Graph, attribute
from optroute.onnx_graph.walking import bodies

Kind = Literal["fill", "guard"]
_ROOM = 7 / 8
"""A fill becomes this share of the largest number, so that it stays finite when a score is added to it."""
_CARRYING = {
    *MOVING,
    *("Expand", "Tile", "Concat", "Pad", "Trilu", "Gather", "ScatterND", "ScatterElements", "CastLike", "Where", "If"),
    *("Add", "Sub", "Mul", "Neg", "Min", "Max", "Clip"),
}
"""These hand an extreme number on. Others, such as a softmax or a division, use it up."""


def rounded(value: np.ndarray, half: str) -> np.ndarray:
    """No finite value becomes infinite, and only zero becomes zero."""
    result, lost = _plainly_rounded(value := np.asarray(value), half)
    exact = value.flat[lost].astype(np.float32)
    result.flat[lost] = np.sign(exact) * np.clip(np.abs(exact), *_limits(value.dtype, half))
    return result


class Extremes:
    """Follows the stored numbers that `half` cannot hold through the graph."""

    def __init__(self, graph: Graph, half: str) -> None:
        self._graph, self._half = graph, half
        self._found: dict[str, set[Kind]] = {}
        self._follow(graph.nodes)

    def kinds(self, name: str) -> set[Kind]:
        """Those that the tensor may hold."""
        if name not in self._found:
            self._store(name, self._graph.constant(name))
        return self._found.get(name, set())

    def limited(self, edit: Edit, name: str) -> str:
        """A computed tensor, with its fills and guards changed at run time as `rounded` changes stored ones."""
        if not (kinds := self.kinds(name)):
            return name
        dtype = helper.tensor_dtype_to_np_dtype(self._graph.types[name])
        numbers = (*_limits(dtype, self._half), np.inf)
        least, largest, infinity = (edit.constant(f"{name}/limit", np.array(number, dtype)) for number in numbers)
        size = exact = edit.add("Abs", name)
        size = edit.add("Max", size, least) if "guard" in kinds else size
        size = edit.add("Min", size, largest) if "fill" in kinds else size
        # A mask may tell minus infinity from its fill, and NaN must not turn into a number.
        return edit.add("Where", edit.add("Less", exact, infinity), edit.add("Mul", edit.add("Sign", name), size), name)

    def _follow(self, nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            carried = set().union(*map(self.kinds, node.input if node.op_type in _CARRYING else ()))
            for body in bodies(node):
                for tensor in body.initializer:
                    self._store(tensor.name, numpy_helper.to_array(tensor))
                self._follow(body.node)
                carried.update(*(self.kinds(value.name) for value in body.output))
            if node.op_type in ("Constant", "ConstantOfShape") and (value := attribute(node, "value")):
                self._store(node.output[0], numpy_helper.to_array(value))
            elif node.op_type in _CARRYING:
                self._found |= {name: carried for name in node.output if is_other_float(self._graph, name, self._half)}

    def _store(self, name: str, value: np.ndarray | None) -> None:
        """By its largest finite magnitude, since ordinary weights have a few tiny values too."""
        if value is None or not is_other_float(self._graph, name, self._half):
            return
        peak = np.maximum(value.max(initial=0), -value.min(initial=0))
        if not np.isfinite(peak):
            self._store(name, value[np.isfinite(value)])
        else:
            is_lost = _plainly_rounded(np.array(peak, value.dtype), self._half)[1].size
            self._found[name] = {"fill" if peak > 1 else "guard"} if is_lost else set()


def _plainly_rounded(value: np.ndarray, half: str) -> tuple[np.ndarray, np.ndarray]:
    """Gives also the flat positions of the values that have become zero or infinite."""
    with np.errstate(over="ignore"):
        result = value.astype(helper.tensor_dtype_to_np_dtype(TYPES[half]))
        # BF16 rounds FP16's largest numbers up, so they overflow on the way back.
        held = result.astype(value.dtype) if value.dtype == np.float16 else result
    return result, np.flatnonzero(((held == 0) & (value != 0)) | (np.isinf(held) & np.isfinite(value)))


def _limits(dtype: np.dtype, half: str) -> tuple[float, float]:
    """The magnitudes that both the half precision and the tensor's own type hold."""
    both = [ml_dtypes.finfo(each) for each in (dtype, helper.tensor_dtype_to_np_dtype(TYPES[half]))]
    return max(float(each.smallest_subnormal) for each in both), _ROOM * min(float(each.max) for each in both)
