"""The sites for Q/DQ beside those before the layers with weights. They decide what TensorRT can fuse in INT8.

A site belongs to the last layer before it, and is quantised only where that layer is.
"""

from __future__ import annotations

from collections.abc import Set

from onnx import NodeProto

from optroute.families.mixed_precision.parts import Unit, channel_axis, kind_of_layer, units_of
from optroute.families.mixed_precision.types import ACTIVATION, ATTENTION, RESIDUAL, Site
from optroute.onnx_graph.editing import Graph

Uses = dict[tuple[str, int], str]
"""The inputs to quantise, each by its node and its position, with the tensor whose range it takes."""
_AFTER_CONVOLUTIONS = {"AveragePool": "pooling", "GlobalAveragePool": "pooling", "Resize": "resize", "Concat": "concat"}
"""TensorRT moves Q/DQ through a MaxPool by itself."""


def sites_of(graph: Graph) -> list[Site]:
    units, before = units_of(graph), layers_before(graph)
    activations = {node.output[0] for unit in units if unit.kind == ACTIVATION for node in unit.nodes}
    found = []
    for unit in units:
        products = _products(graph, unit) if unit.kind == ATTENTION else []
        if len(products) == 2 and (layer := before.get(products[1])):
            found += [Site(ATTENTION, product, layer.output[0]) for product in products]
        for node in unit.nodes:
            name = node.output[0]
            if unit.kind == "linear" and node.input[0] in activations and channel_axis(graph, node) is not None:
                found.append(Site(ACTIVATION, name, name))
            elif name in before and (kind := _kind(graph, node, unit.kind, before[name], activations)):
                found.append(Site(kind, name, before[name].output[0]))
    return found


def layers_before(graph: Graph) -> dict[str, NodeProto]:
    """For each node, the last layer with weights that it depends on."""
    latest: dict[str, int] = {}
    found = {}
    for position, node in enumerate(graph.nodes):
        last = max((latest[name] for name in node.input if name in latest and name in graph.data), default=None)
        if last is not None:
            found[node.output[0]] = graph.nodes[last]
        if (own := last if channel_axis(graph, node) is None else position) is not None:
            latest |= dict.fromkeys(node.output, own)
    return found


def uses_at(graph: Graph, site: Site) -> Uses:
    """A Concat's inputs take the range of its output, so that it only copies them."""
    inputs = _operands(graph.producers[site.node]) if site.kind != ACTIVATION else []
    uses = {(site.node, at): site.node if site.kind == "concat" else name for at, name in enumerate(inputs)}
    for node in filter(None, map(graph.producers.get, inputs)) if site.kind == ATTENTION else ():
        if node.op_type == "Mul" and graph.data.issuperset(node.input):
            # The plain form flags its masked rows. A projection that is read in floats is not fused with the other two.
            uses[node.output[0], 0] = node.input[0]
    return uses


def shortcuts(graph: Graph, layers: Set[str], every: bool = False) -> Uses:
    """The other input of each addition that can be fused with an INT8 convolution. It needs no knob.

    Where both come from convolutions, the shortcut is the one whose input the main path reads too.
    """
    found: Uses = {}
    for node in graph.nodes:
        if node.op_type == "Add" and graph.data.issuperset(node.input) and len(set(graph.floats(node.input))) == 2:
            convolutions = {at: _convolution_before(graph, name) for at, name in enumerate(node.input)}
            fused = {at: each for at, each in convolutions.items() if each and each.output[0] in layers}
            main_first = sorted(fused, key=lambda at: len(graph.readers[fused[at].input[0]]))
            found |= {(node.output[0], 1 - at): node.input[1 - at] for at in main_first[: None if every else 1]}
    return found


def _products(graph: Graph, attention: Unit) -> list[str]:
    """A guard against NaN forks the softmax's output, so the unit then ends before the product with the values."""
    guards = (node for node in graph.readers[attention.nodes[-1].output[0]] if node.op_type == "Where")
    nodes = [*attention.nodes, *filter(None, (graph.sole_reader(guard.output[0]) for guard in guards))]
    return [node.output[0] for node in nodes if node.op_type == "MatMul" and graph.data.issuperset(node.input)]


def _kind(graph: Graph, node: NodeProto, unit: str, layer: NodeProto, activations: Set[str]) -> str | None:
    if not graph.data.issuperset(_operands(node)):
        return None
    if kind_of_layer(layer) == "linear":
        return RESIDUAL if unit == RESIDUAL and node.op_type == "Add" else None
    if node.op_type == "Add":
        return "silu-add" if not activations.isdisjoint(node.input) else None
    return _AFTER_CONVOLUTIONS.get(node.op_type)


def _operands(node: NodeProto) -> list[str]:
    return list(node.input[:1] if node.op_type == "Resize" else node.input)


def _convolution_before(graph: Graph, name: str) -> NodeProto | None:
    node = graph.producers.get(name) if graph.sole_reader(name) else None
    if node and node.op_type == "BatchNormalization":
        return _convolution_before(graph, node.input[0])
    return node if node and node.op_type == "Conv" else None
