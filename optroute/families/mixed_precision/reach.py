"""What a precision for the whole model reaches: also branches, loops, Q/DQ, and whatever follows a plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy

from onnx import NodeProto, helper

from optroute.families.mixed_precision.halves import QDQ, is_other_float, operator_of
from optroute.onnx_graph.data_flow import reads_values
from optroute.onnx_graph.editing import Graph
from optroute.onnx_graph.walking import bodies, graphs, nodes
from optroute.workload.tensors import numpy_type

ParsedTypes = Callable[[], Mapping[str, str]]
"""Gives NumPy's name for each tensor's type, as a runtime that has the model's plugins sees it."""


def with_all_types(graph: Graph, parsed_types: ParsedTypes) -> Graph:
    """ONNX cannot infer what a plugin gives, or anything after it."""
    unknown = {name for node in nodes(graph.skeleton) for name in node.output if name and not graph.types.get(name)}
    if not unknown:
        return graph
    skeleton, parsed = deepcopy(graph.skeleton), parsed_types()
    for body in graphs(skeleton):
        for name in (name for node in body.node for name in node.output if name in unknown and name in parsed):
            kind = helper.np_dtype_to_tensor_dtype(numpy_type(parsed[name]))
            body.value_info.append(helper.make_tensor_value_info(name, kind, None))
    return graph.with_skeleton(skeleton)


def with_one_scope(graph: Graph) -> Graph:
    """Two branches may use one name for different tensors. Here none do, and all constants lie in the main graph."""
    if not any(any(bodies(node)) for node in graph.nodes):
        return graph
    import onnx_ir as ir  # It is slow to import, and most models have no branch.
    from onnx_ir.passes.common import LiftConstantsToInitializersPass, LiftSubgraphInitializersToMainGraphPass

    model = ir.from_proto(graph.skeleton)
    for number, body in enumerate(model.graph.subgraphs()):
        for value in (*body.inputs, *body.initializers.values(), *(value for node in body for value in node.outputs)):
            value.name = value.name and f"body_{number}/{value.name}"
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    LiftSubgraphInitializersToMainGraphPass()(model)
    return graph.with_skeleton(ir.to_proto(model))


def computing_nodes(graph: Graph, half: str) -> Iterator[NodeProto]:
    """The nodes that work on the inputs' values or on quantised weights, and do not give `half` already.

    What follows from shapes or counts a loop's turns, such as an encoding of positions, needs more digits than it has.
    """
    data, known = set(graph.data), -1
    while known < len(data):  # What a loop carries may meet the inputs only at the end of its first turn.
        known, found = len(data), []
        for node in nodes(graph.skeleton):
            if operator_of(node) in QDQ or reads_values(node, data):
                found.append(node)
                data.update(filter(None, node.output))
                for body in bodies(node) if node.op_type == "Loop" else ():
                    carried = zip(node.input[1:], body.input[1:], body.output, strict=False)
                    data.update(value.name for first, value, later in carried if data & {first, later.name})
    return (node for node in found if any(bodies(node)) or _can_change(graph, node, half))


def _can_change(graph: Graph, node: NodeProto, half: str) -> bool:
    types = [graph.types.get(name) for name in (*node.input, *node.output) if name]
    gives_floats = any(is_other_float(graph, name, half) for name in node.output)
    return all(types) and (gives_floats or operator_of(node) in QDQ)
