"""What follows from the values of a model's inputs, and not only from its weights and their shapes."""

from __future__ import annotations

from collections.abc import Iterable, Set

import onnx

from optroute.onnx_graph.ordering import reads
from optroute.onnx_graph.walking import SHAPE_READERS, bodies, nodes, with_inner_nodes

_CONTROL_FLOW = frozenset({"If", "Loop"})
_COUNTING = frozenset({"NonZero", "Compress", "NonMaxSuppression", "Unique"})


def reads_values(node: onnx.NodeProto, names: Set[str]) -> bool:
    """Whether a node, or a branch or loop inside it, reads more than the shape of one of these tensors."""
    return node.op_type not in SHAPE_READERS and not names.isdisjoint(reads(node))


def following_from(inputs: Iterable[str], ordered: Iterable[onnx.NodeProto]) -> set[str]:
    """The inputs, and every tensor that the nodes compute from their values."""
    found = set(inputs)
    for node in ordered:
        if reads_values(node, found):
            found.update(filter(None, node.output))
    return found


def branches_on_data(proto: onnx.ModelProto, inputs: Iterable[str]) -> bool:
    """Whether the inputs' values decide which of the model's operators run."""
    if not any(node.op_type in _CONTROL_FLOW for node in nodes(proto)):
        return False
    in_functions = any(node.op_type in _CONTROL_FLOW for function in proto.functions for node in function.node)
    return in_functions or _branches(proto.graph, set(inputs))


def _branches(graph: onnx.GraphProto, from_data: set[str]) -> bool:
    """Whether data steers a branch or a loop of this graph. Adds the graph's tensors that hold data to `from_data`.

    Unlike `following_from`, it looks inside each body, since one that reads only a shape gives no data.
    """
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


def sized_by_data(proto: onnx.ModelProto, inputs: Iterable[str]) -> frozenset[str]:
    """The outputs whose size follows from the inputs' values, as that of a list of detections does.

    They are all that come from a selection, unless it is only written back into a tensor of a settled size.
    """
    if not any(node.op_type in _COUNTING for node in nodes(proto)):
        return frozenset()
    counting = set(_COUNTING)
    if any(node.op_type in _COUNTING for each in proto.functions for node in with_inner_nodes(each.node)):
        counting |= {function.name for function in proto.functions}
    from_data, sized = following_from(inputs, proto.graph.node), set[str]()
    for node in proto.graph.node:
        selects = reads_values(node, from_data) and any(each.op_type in counting for each in with_inner_nodes([node]))
        if selects or not sized.isdisjoint(node.input[:1] if node.op_type.startswith("Scatter") else reads(node)):
            sized.update(filter(None, node.output))
    return frozenset(sized.intersection(value.name for value in proto.graph.output))
