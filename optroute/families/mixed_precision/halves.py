"""Which of a node's inputs can be FP16 or BF16: those that ONNX's schema allows and that TensorRT builds."""

from __future__ import annotations

import re

import onnx
from onnx import NodeProto, TensorProto

from optroute.onnx_graph.editing import Graph
from optroute.onnx_graph.walking import bodies
from optroute.precisions import HALVES, PRECISIONS

TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
QDQ = ("QuantizeLinear", "DequantizeLinear")
BF16_OPSET = 22
"""From this opset on, nearly every operator has both half precisions."""
_LACKING_IN_BOTH = {"Celu", "MeanVarianceNormalization", "TensorScatter"}
_LACKING_IN_TENSORRT = {
    "fp16": _LACKING_IN_BOTH,
    "bf16": {
        *_LACKING_IN_BOTH,
        "ConvTranspose",
        "GlobalLpPool",
        "GRU",
        "HardSwish",
        "LpNormalization",
        "LpPool",
        "Mish",
    },
}
"""`scripts/precision_sweep.py` finds these. TensorRT's own table of operators lists most of them as supported."""
_SCHEMA_NAMES = {half: f"tensor({PRECISIONS[half].numpy})" for half in HALVES}


def operator_of(node: NodeProto) -> str:
    """The standard operator that it is, if any. TensorRT's own Q/DQ for FP8 and INT4 works as the standard one."""
    if own := re.fullmatch(f"TRT_(?:FP8|INT4)({'|'.join(QDQ)})", node.op_type):
        return own[1]
    return node.op_type if node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type) else ""


def is_other_float(graph: Graph, name: str, half: str) -> bool:
    return graph.types.get(name) in {TensorProto.FLOAT, *TYPES.values()} - {TYPES[half]}


def half_inputs(graph: Graph, node: NodeProto, half: str) -> set[int]:
    """The positions of the inputs that can be `half`. The schema fixes some at FP32, such as a Resize's scales."""
    if any(bodies(node)) or _stays(graph, node, half):
        return set()
    schema = _schema(operator_of(node), graph.opset, half)
    inputs = {at: schema.inputs[min(at, len(schema.inputs) - 1)] for at in range(len(node.input))}
    positions = {
        at for at in inputs if is_other_float(graph, node.input[at], half) and _SCHEMA_NAMES[half] in inputs[at].types
    }
    floats = (at for at, name in enumerate(node.output) if is_other_float(graph, name, half))
    results = {schema.outputs[min(at, len(schema.outputs) - 1)].type_str for at in floats}
    results_follow = results <= {inputs[at].type_str for at in positions}
    return positions if results_follow or operator_of(node) in ("Cast", "DequantizeLinear") else set()


def _schema(operator: str, opset: int, half: str) -> onnx.defs.OpSchema:
    """An operator's schema at the opset that it will have.

    For BF16 and Q/DQ the opset is raised. TensorRT takes those at any, so it is no loss if ONNX cannot do that.
    """
    is_own = half == "fp16" and operator not in QDQ and onnx.defs.has(operator, opset)
    return onnx.defs.get_schema(operator, opset if is_own else max(opset, BF16_OPSET))


def _stays(graph: Graph, node: NodeProto, half: str) -> bool:
    """Q/DQ stays with the layer that reads it, since a cast between them would keep that layer out of INT8."""
    if (operator := operator_of(node)) in QDQ:
        return any(_stays(graph, reader, half) for reader in graph.readers[node.output[0]])
    if operator in ("LSTM", "GRU", "RNN") and any(node.input[4:5]):
        return True  # TensorRT pads sequences of given lengths with zeros that are always FP32.
    return not operator or operator in _LACKING_IN_TENSORRT[half]
