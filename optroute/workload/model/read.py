"""Reading an ONNX file's signature, without its external weights and without running it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from optroute.errors import InputError
from optroute.files import sha256
from optroute.onnx_graph import walking
from optroute.onnx_graph.data_flow import branches_on_data, sized_by_data
from optroute.precisions import INT8
from optroute.workload.model.declarations import read_outputs, spec_of
from optroute.workload.model.input_domains import DomainFinder
from optroute.workload.model.portability import lacking_in_tensorrt
from optroute.workload.model.weights import AGAIN, weight_files
from optroute.workload.types import Model
from optroute.workload.user_files import checked_size, raise_if_out_of_memory

_PROTOBUF_LIMIT = 2**31
_KNOWN_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
# ONNX Runtime keeps these in ONNX's own domain.
_RUNTIME_OPERATORS = frozenset(
    {"Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "ScaledTanh"}
    | {"SimplifiedLayerNormalization"}
)


def read_model(path: Path) -> Model:
    proto = _parse(path)
    weights = weight_files(proto, path)
    constants = {tensor.name for tensor in proto.graph.initializer}
    constants |= {tensor.values.name for tensor in proto.graph.sparse_initializer}
    finder = DomainFinder(proto)
    inputs = [spec_of(value) for value in proto.graph.input if value.name not in constants]
    outputs, stale = read_outputs(proto, inputs)
    return Model(
        path=path,
        weights=weights,
        sha256=sha256(path, *weights),
        inputs=tuple(replace(spec, domain=finder.domain_of(spec.name)) for spec in inputs),
        outputs=outputs,
        operators=frozenset(node.op_type for node in walking.nodes(proto)),
        foreign_operators=_foreign_operators(proto),
        bfloat16=_uses_bfloat16(proto),
        quantised=_quantised(proto),
        branches_on_data=branches_on_data(proto, (spec.name for spec in inputs)),
        sized_by_data=sized_by_data(proto, (spec.name for spec in inputs)),
        runtime_operators=lacking_in_tensorrt(proto),
        listed_weights=frozenset(value.name for value in proto.graph.input if value.name in constants),
        stale=stale,
    )


def _parse(path: Path) -> onnx.ModelProto:
    size = checked_size(path, "model", _PROTOBUF_LIMIT, "Save it with its weights as external data.")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise_if_out_of_memory(error)
        raise InputError(
            f"{path} is not a whole ONNX model: its {size:,} bytes are cut off, or of another format. {AGAIN}"
        ) from error
    # The list of operator sets comes after the graph, so a file can lose it and still parse.
    if not proto.graph.output or not proto.opset_import:
        lacks = "list of operator sets" if proto.graph.output else "graph with outputs"
        raise InputError(f"{path} is not a whole ONNX model: its {size:,} bytes hold no {lacks}. {AGAIN}")
    if any(isinstance(name, bytes) for name in _names(proto)):  # What protobuf gives for text that is not UTF-8.
        raise InputError(f"{path} is damaged: a name in it is not UTF-8 text. {AGAIN}")
    return proto


def _names(proto: onnx.ModelProto) -> Iterator[str]:
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for node in walking.nodes(proto):
        yield from (node.domain, node.op_type, *node.output)
    for name, tensor in walking.stored_tensors(proto):
        yield from (name, *(entry.value for entry in tensor.external_data))


def _foreign_operators(proto: onnx.ModelProto) -> frozenset[str]:
    functions = {(function.domain, function.name) for function in proto.functions}
    used = {(node.domain, node.op_type) for node in walking.nodes(proto)} - functions
    return frozenset(name for domain, name in used if not _is_known(domain, name))


def _is_known(domain: str, operator: str) -> bool:
    if domain in ("", "ai.onnx"):
        return onnx.defs.has(operator) or operator in _RUNTIME_OPERATORS
    return domain.startswith(_KNOWN_DOMAINS)


def _uses_bfloat16(proto: onnx.ModelProto) -> bool:
    """Weights that are only stored in BF16, and cast before use, do not count."""
    bfloat16 = onnx.TensorProto.BFLOAT16
    stored = {name for name, tensor in walking.stored_tensors(proto) if tensor.data_type == bfloat16} - {""}
    return any(
        value.type.tensor_type.elem_type == bfloat16 for value in (*proto.graph.input, *proto.graph.output)
    ) or any(
        walking.integer_attribute(node, "to") == bfloat16 if node.op_type == "Cast" else stored.intersection(node.input)
        for node in walking.nodes(proto)
    )


def _quantised(proto: onnx.ModelProto) -> frozenset[str]:
    """A pair's type shows in its weights, its zero point, an attribute, or the name of TensorRT's own operator."""
    fp8 = {number for name, number in onnx.TensorProto.DataType.items() if name.startswith("FLOAT8")}
    in_fp8 = {name for name, tensor in walking.stored_tensors(proto) if name and tensor.data_type in fp8}
    found = set()
    for node in walking.nodes(proto):
        if fp8 & {walking.integer_attribute(node, "to"), walking.integer_attribute(node, "output_dtype")}:
            in_fp8.update(node.output)
        if node.op_type.endswith("DequantizeLinear"):
            found.add("fp8" if "FP8" in node.op_type or in_fp8.intersection(node.input) else INT8)
    return frozenset(found)
