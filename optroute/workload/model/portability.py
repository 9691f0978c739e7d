"""The operators that ONNX Runtime runs and TensorRT lacks, as far as that is known without asking TensorRT."""

from __future__ import annotations

import onnx

from optroute.onnx_graph import walking

_RUNTIME_DOMAINS = ("ai.onnx.ml", "com.microsoft", "com.ms.")
# TensorRT goes by an operator's name alone, and these mean the same in ONNX Runtime's domain as in ONNX's.
_IN_BOTH = frozenset({"QuantizeLinear", "DequantizeLinear", "Gelu"})
# Neither onnx-tensorrt's table for TensorRT 8.4 nor the parser of TensorRT-RTX 1.7 has these.
_STANDARD = frozenset(
    {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
    | {"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"}
    | {"SequenceLength", "SplitToSequence", "StringNormalizer", "TfIdfVectorizer"}
    | {"BitShift", "Compress", "Det", "MaxRoiPool", "MaxUnpool", "Multinomial", "Unique"}
    | {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
)


def lacking_in_tensorrt(proto: onnx.ModelProto) -> frozenset[str]:
    nodes = (node for node in walking.nodes(proto) if node.op_type not in _IN_BOTH)
    return frozenset(
        node.op_type for node in nodes if node.domain.startswith(_RUNTIME_DOMAINS) or node.op_type in _STANDARD
    )
