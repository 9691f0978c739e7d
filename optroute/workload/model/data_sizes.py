"""Outputs whose size follows from the values of the inputs, as a list of detections does."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from optroute.onnx_graph import walking

_COUNTING = frozenset({"NonZero", "Compress", "NonMaxSuppression", "Unique"})


def sized_by_data(proto: onnx.ModelProto, inputs: Iterable[str]) -> frozenset[str]:
    """All that are computed from a selection, unless it is only written back into a tensor of a settled size."""
    if not any(node.op_type in _COUNTING for node in walking.nodes(proto)):
        return frozenset()
    counting = set(_COUNTING)
    if any(node.op_type in _COUNTING for each in proto.functions for node in walking.with_inner_nodes(each.node)):
        counting |= {function.name for function in proto.functions}
    from_data, sized = set(inputs), set[str]()
    for node in proto.graph.node:
        inner = list(walking.with_inner_nodes([node]))
        reads, gives = {name for each in inner for name in each.input}, set(node.output) - {""}
        if not sized.isdisjoint(node.input[:1] if node.op_type.startswith("Scatter") else reads):
            sized |= gives
        if node.op_type not in walking.SHAPE_READERS and reads & from_data:
            from_data |= gives
            if any(each.op_type in counting for each in inner):
                sized |= gives
    return frozenset(sized.intersection(value.name for value in proto.graph.output))
