"""Nodes in FP16 or BF16, written into the graph as casts. Every tensor of the original keeps its name and type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from optroute.families.mixed_precision.extremes import Extremes, rounded
from optroute.families.mixed_precision.halves import TYPES, half_inputs, is_other_float
from optroute.onnx_graph.editing import Edit, Graph
from optroute.onnx_graph.walking import SHAPE_READERS

_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def with_casts(graph: Graph, halves: Mapping[str, str]) -> Graph:
    """`halves` gives nodes their precision. One whose operator lacks it stays as it is.

    The nodes of a branch or a loop count only where `halves` has the node that holds them too.
    """
    return _Casts(graph, halves).graph()


def with_rounding(graph: Graph, halves: Mapping[str, str]) -> Graph:
    """What `with_casts` computes, for a CPU that has only FP32 arithmetic: each value is rounded, and may overflow."""
    return _Rounding(graph, halves).graph()


class _Casts:
    def __init__(self, graph: Graph, halves: Mapping[str, str]) -> None:
        self._graph, self._halves, self._edit = graph, halves, Edit(graph)
        self._extremes = {half: Extremes(graph, half) for half in set(halves.values())}
        self._forms: dict[tuple[str, str], str] = {}
        self._computed_in: dict[str, str] = {}

    def graph(self) -> Graph:
        self._write(self._graph.nodes)
        return self._graph.edited(self._edit)

    def _write(self, nodes: Sequence[NodeProto]) -> None:
        outer, self._forms = self._forms, dict(self._forms)  # What a branch casts is not known outside it.
        for node in nodes:
            half = self._halves.get(node.output[0]) or self._half_of_comparison(node)
            positions = half_inputs(self._graph, node, half) if half else set()
            inputs = [self._narrow(name, half) if at in positions else name for at, name in enumerate(node.input)]
            if node.op_type in SHAPE_READERS and inputs[0] in self._computed_in:
                inputs = [self._forms[inputs[0], self._computed_in[inputs[0]]]]
            copy = self._edit.keep(node)
            copy.input[:] = inputs
            if positions:
                self._narrow_results(copy, half)
            elif half and node.op_type in ("If", "Loop"):  # TensorRT cannot cast the slices that a Scan reads.
                self._edit.rewrite_bodies(copy, self._write)
        self._forms = outer

    def _half_of_comparison(self, node: NodeProto) -> str:
        """Models look for a mask's fill by its value, so the two must be rounded alike. Any other bound stays exact."""
        halves = filter(None, map(self._computed_in.get, node.input)) if node.op_type in _COMPARISONS else ()
        return next((half for half in halves if set.intersection(*map(self._extremes[half].kinds, node.input))), "")

    def _narrow(self, name: str, half: str) -> str:
        if (name, half) not in self._forms:
            if (value := self._graph.constant(name)) is None:
                self._forms[name, half] = self._cast(self._extremes[half].limited(self._edit, name), half)
            else:
                self._forms[name, half] = self._edit.weights(f"{name}/{half}", self._stored(value, half))
        return self._forms[name, half]

    def _narrow_results(self, node: NodeProto, half: str) -> None:
        for at, name in enumerate(node.output):
            if is_other_float(self._graph, name, half):
                node.output[at], self._computed_in[name] = self._edit.name(f"{name}/{half}"), half
                self._forms[name, half] = self._result(node, at, name, half)

    def _cast(self, name: str, half: str) -> str:
        return self._edit.add("Cast", name, to=TYPES[half])

    def _stored(self, value: np.ndarray, half: str) -> np.ndarray:
        return rounded(value, half)

    def _result(self, node: NodeProto, at: int, name: str, half: str) -> str:
        """Give the tensor `name` again from the node's renamed output. Gives its form in half precision."""
        for found in node.attribute:
            if found.name in ("to", "output_dtype"):
                found.i = TYPES[half]
        self._edit.add("Cast", node.output[at], output=name, to=self._graph.types[name])
        return node.output[at]


class _Rounding(_Casts):
    def _cast(self, name: str, half: str, output: str = "") -> str:
        return self._edit.add("Cast", super()._cast(name, half), output=output, to=TensorProto.FLOAT)

    def _stored(self, value: np.ndarray, half: str) -> np.ndarray:
        return rounded(value, half).astype(np.float32)

    def _result(self, node: NodeProto, at: int, name: str, half: str) -> str:
        return self._cast(node.output[at], half, name)
