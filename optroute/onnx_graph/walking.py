"""Walking an ONNX model, into its branches, loops and functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

SHAPE_READERS = ("Shape", "Size")
"""These operators read a tensor's shape, and none of its values."""


def nodes(model: ModelProto) -> Iterator[NodeProto]:
    for body in (model.graph, *model.functions):
        yield from with_inner_nodes(body.node)


def graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for node in nodes(model):
        yield from bodies(node)


def stored_tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Initialisers and the tensors in attributes, each with the name that the graph knows its value by."""
    for graph in graphs(model):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in nodes(model):
        for attribute in node.attribute:
            for tensor in (attribute.t,) if attribute.HasField("t") else attribute.tensors:
                yield node.output[0] if node.op_type == "Constant" and node.output else "", tensor


def integer_attribute(node: NodeProto, name: str, default: int = 0) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def with_inner_nodes(outer: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in outer:
        yield node
        for body in bodies(node):
            yield from with_inner_nodes(body.node)


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from (attribute.g,) if attribute.HasField("g") else attribute.graphs
