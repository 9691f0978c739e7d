"""Dividing a graph into parts, by its structure and its kinds of operator. Names play no part in it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from onnx import NodeProto, TensorProto

from optroute.families.mixed_precision.types import Part
from optroute.onnx_graph.editing import Graph, attribute
from optroute.onnx_graph.walking import bodies

WEIGHTED = ("conv", "linear")
"""The kinds of part that can be INT8."""
_MOST_WEIGHTED_PARTS, _MOST_OF_OTHER_KIND = 32, 3
_LONGEST_PATTERN = 8
_KINDS = {
    "Attention": "attention",
    **{f"{scope}Normalization": "norm" for scope in ("Layer", "RMS", "Group", "Instance", "Lp", "MeanVariance")},
}
MOVING = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "Dropout", "Slice", "Split"}
_SELECTING = {"Relu", "Clip", "LeakyRelu", "MaxPool"}
_AFFINE = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
_POINTWISE = {*_AFFINE, "Erf", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Pow", "Softplus", "Elu", "PRelu"}
_PRODUCTS = ("MatMul", "Einsum")


@dataclass(eq=False)
class Unit:
    """Nodes that a compiler is likely to fuse."""

    kind: str
    nodes: list[NodeProto] = field(default_factory=list)


def divide(graph: Graph) -> list[Part]:
    """A graph's parts, in its order. In a deep model, one part takes several layers of the same type.

    Layers whose weights are computed count as `other` at first, and then leave that part for ones within it.
    Stored studies have knobs for the first division, whose names must keep their meaning.
    """
    parts = []
    for name, layer_type, run in _runs(graph, units_of(graph), _MOST_WEIGHTED_PARTS):
        layers = [unit for unit in run if unit.kind == "other" and channel_axis(graph, unit.nodes[0]) is not None]
        if rest := [unit for unit in run if unit not in layers]:
            parts.append(Part(name, run[0].kind, _names(rest), layer_type))
        units = [Unit(kind_of_layer(unit.nodes[0]), unit.nodes) for unit in layers]
        for inner, layer_type, own in _runs(graph, units, _MOST_WEIGHTED_PARTS // _MOST_OF_OTHER_KIND):
            parts.append(Part(f"{name}.{inner}", own[0].kind, _names(own), layer_type, within=name))
    order = {name: position for position, name in enumerate(graph.producers)}
    return sorted(parts, key=lambda part: order[part.nodes[0]])


def units_of(graph: Graph) -> list[Unit]:
    return _Units(graph).find()


def _runs(graph: Graph, units: list[Unit], most_weighted: int) -> Iterator[tuple[str, str, list[Unit]]]:
    """The units that share a part, with its name and its type of layer."""
    layer_types = {unit: _layer_type(graph, unit) for unit in units if unit.kind in WEIGHTED}
    if len(set(layer_types.values())) > most_weighted // 2:
        layer_types = {}
    alike: dict[str, list[Unit]] = defaultdict(list)
    for unit in units:
        alike[layer_types.get(unit, unit.kind)].append(unit)
    sizes = [len(same) for same in alike.values() if same[0].kind in WEIGHTED]
    layers = next(n for n in count(1) if sum(math.ceil(size / n) for size in sizes) <= most_weighted)
    for layer_type, same in alike.items():
        step = layers if same[0].kind in WEIGHTED else math.ceil(len(same) / _MOST_OF_OTHER_KIND)
        for start in range(0, len(same), step):
            run = same[start : start + step]
            span = f"{start + 1}-{start + len(run)}" if run[1:] else f"{start + 1}"
            yield f"{layer_type}.{span}", layer_type, run


def _names(units: list[Unit]) -> tuple[str, ...]:
    return tuple(node.output[0] for unit in units for node in unit.nodes)


def can_change(graph: Graph, node: NodeProto) -> bool:
    """Whether a node is a standard operator that turns data into FP32 data, outside any Q/DQ pattern."""
    producers = (graph.producers[name].op_type for name in node.input if name in graph.producers)
    return (
        node.domain in ("", "ai.onnx")
        and node.output[0] in graph.data
        and graph.floats(node.output) == list(node.output)
        and bool(graph.floats(node.input))
        and all(graph.types.get(name, TensorProto.UNDEFINED) for name in node.input if name)
        and "DequantizeLinear" not in (node.op_type, *producers)
        and attribute(node, "dtype") is None
        and not any(bodies(node))
    )


def channel_axis(graph: Graph, node: NodeProto) -> int | None:
    """The axis of the weights' output channels, if the node is a convolution or a product with weights."""
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return None
    weights = graph.computed(node.input[1])
    if weights is None or (node.op_type == "MatMul" and weights.ndim != 2):
        return None
    return 0 if node.op_type == "Conv" or attribute(node, "transB") else 1


def input_axis(graph: Graph, node: NodeProto) -> int | None:
    """The axis of a layer's input channels, if it is a plain sum over all of them with a bias."""
    plain = {"alpha": 1.0, "beta": 1.0, "transA": 0, "group": 1}
    if channel_axis(graph, node) is None or any(attribute(node, key, to) != to for key, to in plain.items()):
        return None
    return {"Conv": 1, "Gemm": -1, "MatMul": -1}.get(node.op_type)


def kind_of_layer(node: NodeProto) -> str:
    return "conv" if node.op_type.startswith("Conv") else "linear"


def _layer_type(graph: Graph, unit: Unit) -> str:
    """A unit's kind, with its input and output channels."""
    inputs = outputs = 0
    for node in unit.nodes:
        if (axis := channel_axis(graph, node)) is not None and (weights := graph.computed(node.input[1])) is not None:
            inputs, outputs = weights.shape[1 - axis], outputs + weights.shape[axis]
    return f"{unit.kind}_{inputs}x{outputs}"


class _Units:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes = {node.output[0]: node for node in graph.nodes if can_change(graph, node)}
        self._unit_of: dict[str, Unit] = {}
        """The unit that computes each tensor."""

    def find(self) -> list[Unit]:
        for node in self._nodes.values():
            for kind, pattern in (("norm", self._norm(node)), ("attention", self._attention(node))):
                unit = Unit(kind)
                self._unit_of |= {member.output[0]: unit for member in pattern}
        units: dict[Unit, None] = {}
        for name, node in self._nodes.items():
            unit = self._unit_of.get(name) or self._unit_for(node)
            self._unit_of |= dict.fromkeys(node.output, unit)
            unit.nodes.append(node)
            units[unit] = None
        return list(units)

    def _unit_for(self, node: NodeProto) -> Unit:
        graph, operator, inputs = self._graph, node.op_type, self._data_inputs(node)
        if self._has_stored_weights(node):
            # Layers that read one tensor, as queries, keys and values do, are fused and share its quantisation.
            siblings = filter(self._has_stored_weights, graph.readers[node.input[0]])
            known = filter(None, (self._unit_of.get(other.output[0]) for other in siblings))
            return next(known, Unit(kind_of_layer(node)))
        if operator in _KINDS:
            return Unit(_KINDS[operator])
        sources = [self._unit_of[name] for name in inputs if name in self._unit_of]
        if len(inputs) == len(sources) == 1 and (
            operator in MOVING | _SELECTING or (operator in _AFFINE and graph.sole_reader(inputs[0]))
        ):
            return sources[0]
        if operator == "Add" and len(set(sources)) + len(inputs) - len(sources) == 2:
            is_shortcut = any(unit.kind in WEIGHTED for unit in sources)
            if is_shortcut and not any(unit.kind == "activation" for unit in sources):
                return Unit("residual")
        if operator in _POINTWISE and any(unit.kind in (*WEIGHTED, "activation") for unit in sources):
            return next((unit for unit in sources if unit.kind == "activation"), Unit("activation"))
        return Unit("other")

    def _norm(self, reduction: NodeProto) -> list[NodeProto]:
        """A norm that is spelt out: a mean or sum of squares, its root, and the division by that."""
        square = self._nodes.get(reduction.input[0])
        if reduction.op_type == "ReduceL2":
            pattern = [reduction]
        elif reduction.op_type in ("ReduceMean", "ReduceSum") and square and _is_square(square):
            pattern = [square, reduction]
        else:
            return []
        for node in self._chain(reduction):
            pattern.append(node)
            if len(self._data_inputs(node)) > 1:
                break
        if pattern[-1].op_type not in ("Div", "Mul"):
            return []
        if (centred := self._nodes.get(pattern[0].input[0])) and centred.op_type == "Sub":
            mean = self._nodes.get(centred.input[1])
            pattern += [centred, mean] if mean and mean.op_type == "ReduceMean" else []
        return pattern

    def _attention(self, softmax: NodeProto) -> list[NodeProto]:
        """The nodes around a softmax, from the product of queries and keys to the product with the values."""
        if softmax.op_type != "Softmax" or not (before := self._path_from_product(softmax, _LONGEST_PATTERN)):
            return []
        after = []
        for node in self._chain(softmax):
            after.append(node)
            if self._is_product(node):
                return [*before, *after]
        return before

    def _path_from_product(self, node: NodeProto, steps: int) -> list[NodeProto]:
        if self._is_product(node):
            return [node]
        if steps and not self._has_stored_weights(node):
            for producer in filter(None, map(self._nodes.get, node.input)):
                if path := self._path_from_product(producer, steps - 1):
                    return [*path, node]
        return []

    def _chain(self, node: NodeProto) -> Iterator[NodeProto]:
        """The nodes that follow it without a fork."""
        for _ in range(_LONGEST_PATTERN):
            reader = self._graph.sole_reader(node.output[0])
            if reader is None or reader.output[0] not in self._nodes or self._has_stored_weights(reader):
                return
            yield (node := reader)

    def _has_stored_weights(self, node: NodeProto) -> bool:
        return channel_axis(self._graph, node) is not None and self._graph.constant(node.input[1]) is not None

    def _is_product(self, node: NodeProto) -> bool:
        return node.op_type in _PRODUCTS and self._graph.data.issuperset(node.input)

    def _data_inputs(self, node: NodeProto) -> list[str]:
        return [name for name in dict.fromkeys(self._graph.floats(node.input)) if name in self._graph.data]


def _is_square(node: NodeProto) -> bool:
    return node.op_type == "Pow" or (node.op_type == "Mul" and node.input[0] == node.input[1])
