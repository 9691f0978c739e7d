"""Nodes in FP16 or BF16, written into the graph as casts. Every tensor of the original keeps its name and type."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from optroute.families.editing import SHAPE_READERS, Edit, Graph

_TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
BF16_OPSET = 22
_SCHEMA_NAMES = {"fp16": "tensor(float16)", "bf16": "tensor(bfloat16)"}


def with_casts(graph: Graph, halves: Mapping[str, str]) -> Graph:
    """`halves` gives nodes their precision. One whose operator lacks it stays as it is."""
    edit = Edit(graph)
    forms: dict[tuple[str, str], str] = {}
    computed: dict[str, str] = {}

    def narrow(name: str, half: str) -> str:
        if (name, half) not in forms:
            if (value := graph.constant(name)) is None:
                forms[name, half] = edit.add("Cast", name, to=_TYPES[half])
            else:
                forms[name, half] = edit.constant(f"{name}/{half}", _rounded(value, half))
        return forms[name, half]

    for node, half, positions in _narrowed(graph, halves, graph.opset):
        inputs = [narrow(name, half) if at in positions else name for at, name in enumerate(node.input)]
        copy = edit.keep(node)
        copy.input[:] = [computed.get(name, name) for name in inputs] if node.op_type in SHAPE_READERS else inputs
        for at, name in enumerate(node.output if positions else ()):
            if graph.floats([name]):
                copy.output[at] = forms[name, half] = computed[name] = edit.name(f"{name}/{half}")
                edit.add("Cast", copy.output[at], output=name, to=TensorProto.FLOAT)
        if positions and node.op_type == "Cast":
            next(found for found in copy.attribute if found.name == "to").i = _TYPES[half]
    return graph.edited(edit)


def with_rounding(graph: Graph, halves: Mapping[str, str]) -> Graph:
    """What `with_casts` computes, for a CPU that has only FP32 arithmetic: each value is rounded, and may overflow."""
    edit = Edit(graph)
    forms: dict[tuple[str, str], str] = {}

    def rounded(name: str, half: str, output: str = "") -> str:
        return edit.add("Cast", edit.add("Cast", name, to=_TYPES[half]), output=output, to=TensorProto.FLOAT)

    def narrow(name: str, half: str) -> str:
        if (name, half) not in forms:
            if (value := graph.constant(name)) is None:
                forms[name, half] = rounded(name, half)
            else:
                forms[name, half] = edit.constant(f"{name}/{half}", _rounded(value, half).astype(np.float32))
        return forms[name, half]

    # The graph stays at its own opset, since ONNX Runtime lacks some operators of the one that BF16 is built in.
    opset = max(graph.opset, BF16_OPSET) if "bf16" in halves.values() else graph.opset
    for node, half, positions in _narrowed(graph, halves, opset):
        inputs = [narrow(name, half) if at in positions else name for at, name in enumerate(node.input)]
        copy = edit.keep(node)
        copy.input[:] = inputs
        for at, name in enumerate(node.output if positions else ()):
            if graph.floats([name]):
                copy.output[at] = edit.name(f"{name}/exact")
                forms[name, half] = rounded(copy.output[at], half, name)
    return graph.edited(edit)


def _narrowed(graph: Graph, halves: Mapping[str, str], opset: int) -> Iterator[tuple[NodeProto, str, set[int]]]:
    """Every node with its half precision, and the positions of the inputs that take it."""
    for node in graph.nodes:
        half = halves.get(node.output[0], "")
        yield node, half, _positions(graph, node, half, opset) if half else set()


def _positions(graph: Graph, node: NodeProto, half: str, opset: int) -> set[int]:
    """By the operator's schema, which fixes some inputs at FP32, such as the scales of a Resize."""
    if not onnx.defs.has(node.op_type):
        return set()
    schema = onnx.defs.get_schema(node.op_type, opset)
    if graph.floats(node.output) and _SCHEMA_NAMES[half] not in schema.outputs[0].types:
        return set()
    formal = [schema.inputs[min(at, len(schema.inputs) - 1)].types for at in range(len(node.input))]
    return {at for at, name in enumerate(node.input) if graph.floats([name]) and _SCHEMA_NAMES[half] in formal[at]}


def _rounded(value: np.ndarray, half: str) -> np.ndarray:
    """A finite value stays finite, as an attention mask's fill must: it is multiplied by zero."""
    dtype = helper.tensor_dtype_to_np_dtype(_TYPES[half])
    largest = float(ml_dtypes.finfo(dtype).max)
    if np.max(value, initial=0) > largest or np.min(value, initial=0) < -largest:
        value = np.where(np.isfinite(value), np.clip(value, -largest, largest), value)
    return np.asarray(value).astype(dtype)
