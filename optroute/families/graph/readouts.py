"""Layers whose result is read for one token only, as a classifier reads its class token, and cutting them to it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from optroute.families.graph.sites import Readout
from optroute.onnx_graph.editing import Edit, Graph, attribute
from optroute.onnx_graph.walking import SHAPE_READERS

_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg", "Cast", "Identity"}
    | {"Relu", "LeakyRelu", "Gelu", "Erf", "Tanh", "Sigmoid"}
)
_SLICE_OPSET = 10


def find_readouts(graph: Graph, ranks: Mapping[str, int]) -> Iterator[Readout]:
    """Tokens are the last axis but one. The first and the last keep their index when the others are cut."""
    positions = {node.output[0]: position for position, node in enumerate(graph.nodes)}
    whole = {*graph.outputs, *(node.input[0] for node in graph.nodes if node.op_type in SHAPE_READERS)}
    for gather in graph.nodes if graph.opset >= _SLICE_OPSET else ():
        index = graph.constant(gather.input[1]) if (gather.domain, gather.op_type) == ("", "Gather") else None
        rank = 0 if index is None else ranks.get(gather.input[0], 0)
        if index is None or index.size != 1 or index.item() not in (0, -1) or rank < 3:
            continue
        if attribute(gather, "axis", 0) % rank != rank - 2:
            continue
        # A node joins once all of its readers have, so the latest is decided first.
        members: dict[str, dict[int, int]] = {gather.output[0]: {}}
        waiting = [-positions[name] for name in gather.input[:1] if name in positions]
        while waiting:
            node = graph.nodes[-heapq.heappop(waiting)]
            name = node.output[0]
            is_inner = name not in whole and all(reader.output[0] in members for reader in graph.readers[name])
            if name not in members and is_inner and (axes := _token_axes(graph, node, ranks)):
                members[name] = axes
                for source in (node.input[at] for at in axes if node.input[at] in positions):
                    heapq.heappush(waiting, -positions[source])
        if any(graph.producers[name].op_type == "MatMul" for name in members):
            cuts = {
                name: {at: axis for at, axis in axes.items() if graph.producers[name].input[at] not in members}
                for name, axes in members.items()
            }
            yield Readout(int(index.item()), cuts)


def _token_axes(graph: Graph, node: NodeProto, ranks: Mapping[str, int]) -> dict[int, int]:
    """For a node that treats each token by itself, the inputs that have tokens, each with their axis."""
    constants = [graph.constant(name) for name in node.input]
    known = [
        ranks.get(name) if array is None else array.ndim for name, array in zip(node.input, constants, strict=True)
    ]
    axes = {at: rank - 2 for at, rank in enumerate(known) if rank is not None and rank >= 2}
    if node.domain or len(node.output) > 1 or None in known:
        return {}
    last = (-1, axes.get(0, -2) + 1)
    if node.op_type == "MatMul":
        return {0: axes[0]} if 0 in axes and constants[1] is not None and known[1] == 2 else {}
    if node.op_type == "LayerNormalization":
        return axes if attribute(node, "axis", -1) in last else {}
    if node.op_type == "ReduceMean":
        reduced = np.ravel(attribute(node, "axes", constants[-1] if constants[1:] else ()))
        return axes if len(reduced) == 1 and reduced[0] in last and attribute(node, "keepdims", 1) else {}
    return axes if node.op_type in _ELEMENTWISE else {}


def with_needed_tokens(graph: Graph, readouts: Sequence[Readout]) -> Graph:
    edit = Edit(graph)
    by_node = {name: (readout.index, axes) for readout in readouts for name, axes in readout.cuts.items()}
    for node in graph.nodes:
        inputs = list(node.input)
        index, axes = by_node.get(node.output[0], (0, {}))
        for at, axis in axes.items():
            bounds = {"start": index, "end": index + 1 or np.iinfo(np.int32).max, "axis": axis}
            names = (edit.constant(f"{node.output[0]}/{key}", np.array([n], np.int64)) for key, n in bounds.items())
            inputs[at] = edit.add("Slice", inputs[at], *names)
        edit.keep(node).input[:] = inputs
    edit.reshaped.update(by_node)
    return graph.edited(edit)
