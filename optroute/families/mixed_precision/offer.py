"""The parts of a model with the precisions that each can take, and what is left as it is."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from onnx import NodeProto, TensorProto

from optroute.errors import InputError
from optroute.families.mixed_precision.forms import PER_CHANNEL_OPSET
from optroute.families.mixed_precision.parts import channel_axis, divide, kind_of_layer
from optroute.families.mixed_precision.placement import layers_before
from optroute.families.mixed_precision.types import Part
from optroute.onnx_graph.editing import Graph, attribute
from optroute.onnx_graph.walking import bodies
from optroute.precisions import FP32, INT8, is_int8
from optroute.text import counted, suggestion

_LEAST_CHANNELS = 16
Scalings = Callable[[Graph, NodeProto], Sequence[str]]
"""The kinds of INT8 that a backend has for a layer with weights."""


def offered_parts(graph: Graph, values: Sequence[str], scalings: Scalings, pins: Mapping[str, str]) -> list[Part]:
    """`values` starts with the default's precision. Nodes that match a pattern of `pins` form a part of their own."""
    parts = divide(graph)
    can_quantise = INT8 in values and graph.at_opset(PER_CHANNEL_OPSET).opset >= PER_CHANNEL_OPSET

    def choices(nodes: Sequence[str]) -> tuple[str, ...]:
        layers = [node for node in map(graph.producers.__getitem__, nodes) if channel_axis(graph, node) is not None]
        offers = [scalings(graph, layer) for layer in layers]
        int8 = [each for each in offers[0] if all(each in offer for offer in offers)] if layers else []
        return (*(value for value in values if not is_int8(value)), *(int8 if can_quantise else ()))

    free = dict.fromkeys(node for part in parts for node in part.nodes)
    pinned = []
    for number, (pattern, precision) in enumerate(pins.items(), 1):
        nodes = tuple(node for node in _matching(graph, pattern) if node in free)
        for node in nodes:
            del free[node]
        if nodes and precision not in choices(nodes):
            raise InputError(
                f"The nodes that match {pattern!r} cannot be {precision} here. Choose from {', '.join(choices(nodes))}."
            )
        pinned += [Part(f"pinned.{number}", "pinned", nodes, "pinned", pattern, (precision,))] if nodes else []
    rest = ((part, tuple(filter(free.__contains__, part.nodes))) for part in parts)
    searched = [replace(part, nodes=own, label=_label(graph, own), choices=choices(own)) for part, own in rest if own]
    return [*(part for part in searched if part.choices != (FP32,)), *pinned]


def gains_on_a_gpu(graph: Graph, layer: NodeProto) -> bool:
    """Whether a layer has the channels and the rows to fill an INT8 tensor core.

    A CNN's first convolution counts however few channels it reads, since the next would have to convert its output.
    """
    weights, axis = graph.computed(layer.input[1]), channel_axis(graph, layer)
    assert weights is not None
    assert axis is not None
    is_wide = min(weights.shape[1 - axis] * attribute(layer, "group", 1), weights.shape[axis]) >= _LEAST_CHANNELS
    if kind_of_layer(layer) == "linear":
        rows = graph.shapes.get(layer.input[0], [0, 0])[:-1]
        return is_wide and not set(rows) <= {1}
    if is_wide or weights.shape[axis] < _LEAST_CHANNELS:
        return is_wide
    later = (graph.producers[name] for name, before in layers_before(graph).items() if before is layer)
    return any(node.op_type == "Conv" for node in later)


def left_alone(graph: Graph) -> Iterator[str]:
    """Notes on the nodes whose precision cannot change."""
    computing = [node for node in graph.nodes if node.output[0] in graph.data]
    types = [graph.types.get(node.output[0]) for node in computing]
    counts = {
        "already in FP16 or BF16": types.count(TensorProto.FLOAT16) + types.count(TensorProto.BFLOAT16),
        "of the model's own quantisation": sum("quantize" in node.op_type.lower() for node in computing),
        "with branches or loops inside": sum(any(bodies(node)) for node in computing),
        "whose types ONNX cannot infer": sum(not found for found in types),
    }
    for which, count in counts.items():
        if count:
            yield f"Mixed precision leaves {counted(count, 'node')} {which} unchanged."


def _matching(graph: Graph, pattern: str) -> list[str]:
    """The nodes whose own name, or whose output's, matches the pattern."""
    names = {node.output[0]: (node.name, node.output[0]) for node in graph.nodes}
    if found := [node for node, own in names.items() if any(pattern == n or fnmatchcase(n, pattern) for n in own)]:
        return found
    known = [name or output for name, output in names.values()]
    raise InputError(f"No node matches --pin-nodes {pattern!r}. A * stands for any text. {suggestion(pattern, known)}")


def _label(graph: Graph, nodes: Sequence[str]) -> str:
    names = [graph.producers[node].name or node for node in nodes]
    shared = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
    last = names[-1].removeprefix(shared[: shared.rfind("/") + 1])
    return f"{names[0]} to {last}, {counted(len(names), 'node')}" if names[1:] else names[0]
