"""The shapes that follow from a model's operators, which can differ from those that its file declares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import onnx
from onnx import checker, helper, shape_inference

from optroute.onnx_graph import walking

Dims = Sequence[int | str | None]
_SMALL_TENSOR = 1024


def inferred_values(
    proto: onnx.ModelProto, inputs: Mapping[str, Dims | None], strict: bool = False
) -> dict[str, onnx.ValueInfoProto] | None:
    """What ONNX infers for each tensor from these input shapes alone. None where it finds the model at fault."""
    outline = _outline(proto, inputs)
    try:
        checker.check_model(outline)  # Inference can crash on a node that lacks an operand.
        inferred = shape_inference.infer_shapes(outline, strict_mode=strict)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError):
        return None
    return {value.name: value for value in (*inferred.graph.input, *inferred.graph.value_info)}


def _outline(proto: onnx.ModelProto, inputs: Mapping[str, Dims | None]) -> onnx.ModelProto:
    """The model less all that it declares of its inner tensors. Large weights become inputs, so none is copied."""
    given = [
        helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, inputs[value.name])
        for value in proto.graph.input
        if value.name in inputs
    ]
    small = []
    for tensor in proto.graph.initializer:
        if math.prod(tensor.dims) <= _SMALL_TENSOR and tensor.data_location != onnx.TensorProto.EXTERNAL:
            small.append(tensor)
        else:
            given.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    outline = helper.make_model(
        helper.make_graph(proto.graph.node, "outline", given, [], small),
        opset_imports=proto.opset_import,
        functions=proto.functions,
    )
    for body in walking.graphs(outline):
        body.ClearField("value_info")
    return outline
