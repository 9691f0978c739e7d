"""Bias correction. Rounded weights shift a layer's output wherever its input has a mean, as it has after a ReLU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set

import numpy as np
from onnx import NodeProto

from optroute.families.mixed_precision.parts import channel_axis, input_axis
from optroute.onnx_graph.editing import Edit, Graph

Rounding = Callable[[np.ndarray, int], np.ndarray]
"""What a form makes of weights, given the axis of their output channels."""


def with_corrected_biases(
    graph: Graph, layers: Set[str], means: Mapping[str, Sequence[float]], rounded: Rounding
) -> Graph:
    """A product that has no bias gets none, since that would be a further node to run."""
    edit, biases = Edit(graph), {}
    for layer in (node for node in graph.nodes if node.output[0] in layers):
        if layer.input[0] not in means or not input_axis(graph, layer) or not (place := _place_of_bias(graph, layer)):
            continue
        (holder, at), weights, axis = place, graph.computed(layer.input[1]), channel_axis(graph, layer) or 0
        stored = "".join(holder.input[at : at + 1])
        assert weights is not None
        if (bias := graph.computed(stored) if stored else np.zeros(weights.shape[axis], np.float32)) is not None:
            lost = weights - rounded(weights, axis)
            by_channels = lost.T if axis else lost.reshape(*lost.shape[:2], -1).sum(axis=2)
            shift = by_channels @ np.array(means[layer.input[0]], np.float32)
            biases[holder.output[0]] = at, edit.constant(f"{layer.output[0]}/bias", bias + shift)
    for node in graph.nodes:
        copy = edit.keep(node)
        if node.output[0] in biases:
            at, name = biases[node.output[0]]
            copy.input[:] = [*node.input[:at], name, *node.input[at + 1 :]]
    return graph.edited(edit) if biases else graph


def _place_of_bias(graph: Graph, layer: NodeProto) -> tuple[NodeProto, int] | None:
    if layer.op_type != "MatMul":
        return layer, 2
    reader = graph.sole_reader(layer.output[0])
    return (reader, 1 - list(reader.input).index(layer.output[0])) if reader and reader.op_type == "Add" else None
