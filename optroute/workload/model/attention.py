"""How much attention a model has, to tell from a profile whether all of it was fused.

The count takes in every layer, also one that is quantised or inside a loop. `families/graph/attention.py` finds only
those that it can prove safe to rewrite.
"""

from __future__ import annotations

from dataclasses import dataclass

from optroute.workload.types import Model

_PRODUCTS = ("MatMul", "Einsum")
_ON_THE_WAY = {
    *("Cast", "Identity", "Dropout", "Where", "Mul", "Reshape", "Transpose", "Slice", "Expand"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
}
"""What exporters put between attention's softmax and its product with the values."""


@dataclass(frozen=True)
class AttentionCount:
    layers: int = 0
    other_softmaxes: int = 0
    """The softmaxes outside attention, such as a classifier's."""


def count_attention(model: Model) -> AttentionCount:
    """An attention operator counts, and so does a softmax whose result goes into a matrix product."""
    if not any(operator.endswith(("Softmax", "Attention")) for operator in model.operators):
        return AttentionCount()
    import onnx  # Workers that only time never need it.

    from optroute.onnx_graph import walking

    nodes = list(walking.nodes(onnx.load(model.path, load_external_data=False)))
    multiplied: set[str] = set()
    for node in reversed(nodes):
        is_product = any(product in node.op_type for product in _PRODUCTS)
        if is_product or (node.op_type in _ON_THE_WAY and node.output[0] in multiplied):
            multiplied.update(node.input)
    softmaxes = [node.output[0] in multiplied for node in nodes if node.op_type.endswith("Softmax")]
    operators = sum(node.op_type.endswith("Attention") for node in nodes)
    return AttentionCount(operators + softmaxes.count(True), softmaxes.count(False))
