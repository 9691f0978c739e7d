"""Which values an input may hold, judged by the operators that read it and by its name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from onnx import ModelProto, NodeProto

from optroute.onnx_graph import walking
from optroute.workload.types import Domain

# These hand on the values of their first operand.
_CARRIERS = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
_KEEP_SHAPE = frozenset({"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"})
_LOOKUPS = frozenset({"Gather", "GatherElements", "ScatterElements"})
# By operator and operand.
_NEEDS = {
    ("Reshape", 1): Domain("reshape"),
    **dict.fromkeys(
        [("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("Range", 1), ("Range", 2), ("Tile", 1), ("TopK", 1)],
        Domain("one"),
    ),
    **dict.fromkeys([("Resize", 2), ("Resize", 3), ("Upsample", 1), ("Slice", 2), ("Slice", 4)], Domain("one")),
    **dict.fromkeys([("GatherND", 1), ("ScatterND", 1), ("Slice", 1), ("RoiAlign", 2)], Domain("index", 1)),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], Domain("positive")),
    **dict.fromkeys([("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)], Domain("length")),
    **dict.fromkeys(
        [("Div", 1), ("Log", 0), ("Mod", 1), ("Pow", 0), ("Reciprocal", 0), ("Sqrt", 0)], Domain("positive")
    ),
}
_MASK = re.compile(r"mask", re.IGNORECASE)
_LENGTH = re.compile(r"(?<![a-z])(seq)?len(gth)?s?(?![a-z])", re.IGNORECASE)


class DomainFinder:
    def __init__(self, model: ModelProto) -> None:
        self._readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self._dims = {name: tuple(tensor.dims) for name, tensor in walking.stored_tensors(model)}
        for value in (*model.graph.input, *model.graph.value_info):
            self._dims.setdefault(value.name, tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim))
        for node in walking.nodes(model):
            for operand, name in enumerate(node.input):
                self._readers[name].append((node, operand))
            if node.op_type in _KEEP_SHAPE and node.input and node.output and node.input[0] in self._dims:
                self._dims[node.output[0]] = self._dims[node.input[0]]

    def domain_of(self, name: str) -> Domain:
        if _MASK.search(name):
            return Domain("mask")
        needs = list(self._needs(name))
        if tables := [need for need in needs if need.kind == "index"]:
            return min(tables, key=lambda table: table.rows)
        return Domain("length") if _LENGTH.search(name) else next(iter(needs), Domain())

    def _needs(self, name: str) -> Iterator[Domain]:
        waiting, seen = [name], {name}
        while waiting:
            value = waiting.pop()
            for node, operand in self._readers[value]:
                if node.op_type in _LOOKUPS and operand == 1:
                    yield Domain("index", self._rows(node))
                elif need := _NEEDS.get((node.op_type, operand)):
                    # A piece of a shape cannot be the -1 that takes up the rest.
                    yield Domain("one") if need.kind == "reshape" and value != name else need
                elif node.op_type in _CARRIERS and (operand == 0 or node.op_type == "Concat"):
                    waiting += [output for output in node.output if output not in seen]
                    seen.update(node.output)

    def _rows(self, lookup: NodeProto) -> int:
        """How many rows a lookup's table has. Where that is unknown, only its first row is safe."""
        dims, axis = self._dims.get(lookup.input[0], ()), walking.integer_attribute(lookup, "axis")
        return max(dims[axis], 1) if -len(dims) <= axis < len(dims) else 1
