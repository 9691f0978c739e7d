"""Reading an ONNX file's signature, without its external weights and without running it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from optroute.errors import InputError
from optroute.files import sha256
from optroute.workload.model import graph
from optroute.workload.model.control_flow import branches_on_data
from optroute.workload.model.input_domains import DomainFinder
from optroute.workload.types import Model, TensorSpec
from optroute.workload.user_files import checked_size

_PROTOBUF_LIMIT = 2**31
_KNOWN_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
# ONNX Runtime keeps these in ONNX's own domain.
_RUNTIME_OPERATORS = frozenset(
    {"Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "ScaledTanh"}
    | {"SimplifiedLayerNormalization"}
)
_AGAIN = "Export or download it again."


def read_model(path: Path) -> Model:
    proto = _parse(path)
    weights = _weight_files(proto, path)
    constants = {tensor.name for tensor in proto.graph.initializer}
    finder = DomainFinder(proto)
    inputs = [_spec(value) for value in proto.graph.input if value.name not in constants]
    return Model(
        path=path,
        weights=weights,
        sha256=sha256(path, *weights),
        inputs=tuple(replace(spec, domain=finder.domain_of(spec.name)) for spec in inputs),
        outputs=tuple(map(_spec, proto.graph.output)),
        operators=frozenset(node.op_type for node in graph.nodes(proto)),
        foreign_operators=_foreign_operators(proto),
        bfloat16=_uses_bfloat16(proto),
        branches_on_data=branches_on_data(proto, (spec.name for spec in inputs)),
    )


def _parse(path: Path) -> onnx.ModelProto:
    size = checked_size(path, "model", _PROTOBUF_LIMIT, "Save it with its weights as external data.")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(
            f"{path} is not a whole ONNX model: its {size:,} bytes are cut off, or of another format. {_AGAIN}"
        ) from error
    # The list of operator sets comes after the graph, so a file can lose it and still parse.
    if not proto.graph.output or not proto.opset_import:
        lacks = "list of operator sets" if proto.graph.output else "graph with outputs"
        raise InputError(f"{path} is not a whole ONNX model: its {size:,} bytes hold no {lacks}. {_AGAIN}")
    if any(isinstance(name, bytes) for name in _names(proto)):  # What protobuf gives for text that is not UTF-8.
        raise InputError(f"{path} is damaged: a name in it is not UTF-8 text. {_AGAIN}")
    return proto


def _names(proto: onnx.ModelProto) -> Iterator[str]:
    for value in (*proto.graph.input, *proto.graph.output):
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for node in graph.nodes(proto):
        yield from (node.domain, node.op_type)
    for _, tensor in graph.stored_tensors(proto):
        yield from (entry.value for entry in tensor.external_data)


def _weight_files(proto: onnx.ModelProto, path: Path) -> tuple[Path, ...]:
    needed: dict[str, int] = {}
    for name, tensor in graph.stored_tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = {item.key: item.value for item in tensor.external_data}
            try:
                location, end = entry["location"], int(entry.get("offset", 0)) + int(entry.get("length", 0))
            except (KeyError, ValueError) as error:
                raise InputError(f"{path} does not say where the weight {name!r} lies. {_AGAIN}") from error
            needed[location] = max(needed.get(location, 0), end)
    return tuple(_weight_file(path, location, needed[location]) for location in sorted(needed))


def _weight_file(model: Path, location: str, needed: int) -> Path:
    if Path(location).is_absolute() or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise InputError(f"{model} keeps weights outside its folder, in {location}. Save it with them beside it.")
    file = model.parent / location
    if not file.exists():
        raise InputError(f"The weight file {file} of {model.name} is missing. Put it beside the model.")
    if (size := checked_size(file, "weight file")) < needed:
        raise InputError(f"The weight file {file} is cut off: it has {size:,} bytes of {needed:,}. {_AGAIN}")
    return file


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        found = "text" if tensor.elem_type else (value.type.WhichOneof("value") or "no type").replace("_", " ")
        raise InputError(
            f"The model's {value.name!r} is not a tensor of numbers (found: {found}). "
            "Export the model with such tensors as its inputs and outputs."
        )
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except KeyError as error:
        raise InputError(
            f"The model's {value.name!r} has the unknown type {tensor.elem_type}. Upgrade onnx."
        ) from error
    dims = tuple(map(_dimension, tensor.shape.dim))
    return TensorSpec(value.name, dtype, dims if tensor.HasField("shape") else None)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    """Some exporters give every unknown size one name, which ties nothing together."""
    return dim.dim_value if dim.dim_value > 0 else "" if dim.dim_param in ("?", "-1", "None") else dim.dim_param


def _foreign_operators(proto: onnx.ModelProto) -> frozenset[str]:
    functions = {(function.domain, function.name) for function in proto.functions}
    used = {(node.domain, node.op_type) for node in graph.nodes(proto)} - functions
    return frozenset(name for domain, name in used if not _is_known(domain, name))


def _is_known(domain: str, operator: str) -> bool:
    if domain in ("", "ai.onnx"):
        return onnx.defs.has(operator) or operator in _RUNTIME_OPERATORS
    return domain.startswith(_KNOWN_DOMAINS)


def _uses_bfloat16(proto: onnx.ModelProto) -> bool:
    """Weights that are only stored in BF16, and cast before use, do not count."""
    bfloat16 = onnx.TensorProto.BFLOAT16
    stored = {name for name, tensor in graph.stored_tensors(proto) if tensor.data_type == bfloat16} - {""}
    return any(
        value.type.tensor_type.elem_type == bfloat16 for value in (*proto.graph.input, *proto.graph.output)
    ) or any(
        graph.integer_attribute(node, "to") == bfloat16 if node.op_type == "Cast" else stored.intersection(node.input)
        for node in graph.nodes(proto)
    )
