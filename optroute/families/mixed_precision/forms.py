"""A plan written into a graph, in the form that each runtime takes. A plan here gives nodes their precision."""

from __future__ import annotations

from collections.abc import Mapping, Set

from optroute.families.mixed_precision.casts import with_casts, with_rounding
from optroute.families.mixed_precision.halves import BF16_OPSET, QDQ
from optroute.families.mixed_precision.int8 import with_integer_operators, with_qdq
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.reach import ParsedTypes, computing_nodes, with_all_types, with_one_scope
from optroute.families.mixed_precision.types import Calibration, Placement
from optroute.onnx_graph.editing import Graph
from optroute.onnx_graph.walking import nodes
from optroute.precisions import HALVES, is_int8

PER_CHANNEL_OPSET = 13
_HALF_SCALES_OPSET = 19
_BF16_CAST_OPSET = 13
_BOUNDS_AS_INPUTS_OPSET = 11
"""Before this opset, a Clip's guard and a Pad's fill are attributes, which cannot be rounded as constants are."""
NodePrecisions = Mapping[str, str]


def strongly_typed(
    graph: Graph, plan: NodePrecisions, calibration: Calibration, placement: Placement = frozenset()
) -> Graph:
    """Casts and Q/DQ. Around an INT8 layer, the plan's half precision holds."""
    around = next((half for half in HALVES if half in plan.values()), "")
    layers = _int8_layers(graph, plan)
    halves = {node: around if is_int8(precision) else precision for node, precision in plan.items()}
    graph = _at_opset_for(graph, set(plan.values())) if around else graph
    if layers:
        graph = graph.at_opset(_HALF_SCALES_OPSET if around else PER_CHANNEL_OPSET)
        known, graph = graph.producers, with_qdq(graph, layers.keys(), calibration, placement, "shared")
        for added in (node.output[0] for node in reversed(graph.nodes) if node.output[0] not in known):
            halves[added] = halves.get(graph.readers[added][0].output[0], "")
    return with_casts(graph, {node: half for node, half in halves.items() if half in HALVES})


def weakly_typed(
    graph: Graph, plan: NodePrecisions, calibration: Calibration, placement: Placement = frozenset()
) -> Graph:
    """The graph with only Q/DQ, for TensorRT 8.6. That chooses FP16 by itself, wherever no constraint forbids it."""
    layers = _int8_layers(graph, plan)
    if not layers:
        return graph
    return with_qdq(graph.at_opset(PER_CHANNEL_OPSET), layers.keys(), calibration, placement, "copied")


def simulated(
    graph: Graph, plan: NodePrecisions, calibration: Calibration, placement: Placement = frozenset()
) -> Graph:
    """What a GPU computes, in a form that runs on the CPU."""
    halves = {node: precision for node, precision in plan.items() if precision in HALVES}
    graph = graph.at_opset(_BF16_CAST_OPSET) if "bf16" in halves.values() else graph
    if layers := _int8_layers(graph, plan):
        graph = with_qdq(graph.at_opset(PER_CHANNEL_OPSET), layers.keys(), calibration, placement, "rounded")
    return with_rounding(graph, halves)


def integer(graph: Graph, plan: NodePrecisions, calibration: Calibration) -> Graph:
    """The graph with ONNX Runtime's integer operators."""
    return with_integer_operators(graph.at_opset(PER_CHANNEL_OPSET), _int8_layers(graph, plan), calibration)


def whole(graph: Graph, half: str, parsed_types: ParsedTypes = dict) -> Graph:
    """Every node that can change in one half precision. `parsed_types` is called only where ONNX cannot infer one."""
    graph = with_one_scope(with_all_types(graph, parsed_types))
    graph = _at_opset_for(graph.at_opset(_HALF_SCALES_OPSET) if _has(graph, *QDQ) else graph, {half})
    return with_casts(graph, {node.output[0]: half for node in computing_nodes(graph, half)})


def _at_opset_for(graph: Graph, precisions: Set[str]) -> Graph:
    if "bf16" in precisions:
        return graph.at_opset(BF16_OPSET)
    return graph.at_opset(_BOUNDS_AS_INPUTS_OPSET) if _has(graph, "Clip", "Pad") else graph


def _has(graph: Graph, *operators: str) -> bool:
    return any(node.op_type in operators for node in nodes(graph.skeleton))


def _int8_layers(graph: Graph, plan: NodePrecisions) -> dict[str, str]:
    asked = {node: precision for node, precision in plan.items() if is_int8(precision) and node in graph.producers}
    return {node: asked[node] for node in asked if channel_axis(graph, graph.producers[node]) is not None}
