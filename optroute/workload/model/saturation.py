"""8-bit products that are right on every CPU.

An x86 CPU without VNNI adds pairs of uint8 by int8 products in 16 bits, which overflow. It has no such fault with
unsigned weights, and those give the same sums when their zero point moves with them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper, parser

from optroute.onnx_graph import walking

LARGEST_SAFE_WEIGHT = 64
"""Two products of it with 255 fit in 16 bits."""
_OPERANDS: dict[str, tuple[int | None, list[tuple[int, int]]]] = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, [(1, 3)])),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), (2, [(3, 5)])),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "QAttention": (None, [(1, 7)]),
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
}
"""The positions of each integer operator's operands.

First comes the input's zero point, unless the input is always unsigned. Then come each weight and its zero point.
"""


def sums_saturate() -> bool:
    """Whether this CPU has the fault, so that the accuracy check would show it."""
    import onnxruntime

    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (uint8[16, 16] x, int8[16, 16] w) => (int32[16, 16] y) { y = MatMulInteger(x, w) }""")
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"x": np.full((16, 16), 255, np.uint8), "w": np.full((16, 16), 127, np.int8)})
    return bool((sums != 16 * 255 * 127).any())


def make_weights_unsigned(path: Path) -> None:
    """Rewrite a model that ONNX Runtime has saved, wherever its sums could overflow."""
    model = onnx.load(path)
    signed = _signed(model)
    unsigned: dict[str, np.ndarray] = {}
    for node in walking.nodes(model):
        for at in _at_risk(node, signed):
            node.input.extend([""] * (at + 1 - len(node.input)))
            values = numpy_helper.to_array(signed[node.input[at]]) if node.input[at] else np.int8(0)
            node.input[at] += "/unsigned"
            unsigned[node.input[at]] = np.asarray(values.astype(np.int16) + 128, np.uint8)
    if not unsigned:
        return
    used = {name for node in walking.nodes(model) for name in node.input}
    for body in walking.graphs(model):
        unused = signed.keys() - used - {value.name for value in (*body.input, *body.output)}
        for at in reversed([at for at, tensor in enumerate(body.initializer) if tensor.name in unused]):
            del body.initializer[at]
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in unsigned.items())
    is_split = (data := path.with_name(f"{path.name}.data")).exists()
    data.unlink(missing_ok=True)  # ONNX would append to it.
    onnx.save(model, path, save_as_external_data=is_split, location=data.name)


def depends_on_the_cpu(path: Path) -> bool:
    """Whether its sums could overflow, or its channels are packed for one width of vectors."""
    model = onnx.load(path)
    signed = _signed(model)
    return any(node.domain == "com.microsoft.nchwc" or any(_at_risk(node, signed)) for node in walking.nodes(model))


def _signed(model: onnx.ModelProto) -> dict[str, TensorProto]:
    return {t.name: t for body in walking.graphs(model) for t in body.initializer if t.data_type == TensorProto.INT8}


def _at_risk(node: NodeProto, signed: Mapping[str, TensorProto]) -> Iterator[int]:
    """The positions of the weights that could overflow, and of their zero points."""
    names = dict(enumerate(node.input))
    input_zero, operands = _OPERANDS.get(node.op_type, (None, []))
    if input_zero is not None and (not names.get(input_zero) or names[input_zero] in signed):
        return  # A signed input has no such fault, and ONNX Runtime cannot multiply it by unsigned weights.
    for weights, zero in operands:
        if names[weights] in signed and (not names.get(zero) or names[zero] in signed):
            values = numpy_helper.to_array(signed[names[weights]])
            if values.max(initial=0) > LARGEST_SAFE_WEIGHT or values.min(initial=0) < -LARGEST_SAFE_WEIGHT:
                yield from (weights, zero)
