"""Whether the values of a model's inputs, and not only their shapes, decide which of its operators run."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from optroute.onnx_graph.walking import SHAPE_READERS, bodies, nodes

_CONTROL_FLOW = frozenset({"If", "Loop"})


def branches_on_data(proto: onnx.ModelProto, inputs: Iterable[str]) -> bool:
    if not any(node.op_type in _CONTROL_FLOW for node in nodes(proto)):
        return False
    in_functions = any(node.op_type in _CONTROL_FLOW for function in proto.functions for node in function.node)
    return in_functions or _branches(proto.graph, set(inputs))


def _branches(graph: onnx.GraphProto, from_data: set[str]) -> bool:
    """Adds to `from_data` the tensors of this graph whose values follow from the data."""
    for node in graph.node:
        deciding = {"If": node.input[:1], "Loop": node.input[:2]}.get(node.op_type, ())
        if from_data.intersection(deciding):
            return True
        reads_data = node.op_type not in SHAPE_READERS and not from_data.isdisjoint(node.input)
        for body in bodies(node):
            is_loop = node.op_type == "Loop"
            # A loop's counter and condition come first. What it carries may pick up data in any round.
            inner = from_data | {value.name for value in body.input[2 if is_loop else 0 :]}
            if _branches(body, inner) or (is_loop and body.output[0].name in inner):
                return True
            reads_data = reads_data or any(value.name in inner for value in body.output)
        if reads_data:
            from_data.update(name for name in node.output if name)
    return False
