"""Reading an ONNX file's signature, without its weights and without running it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from optroute.errors import InputError
from optroute.files import sha256
from optroute.workload.workload import Model, TensorSpec


def read_model(path: Path) -> Model:
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise InputError(f"{path} is not a whole ONNX model. Export or download it again.") from error
    if not graph.output:
        raise InputError(f"{path} holds no ONNX graph with outputs. Export or download it again.")
    locations = {
        entry.value
        for part in _graphs(graph)
        for tensor in part.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    weights = tuple(path.parent / location for location in sorted(locations))
    if missing := [file for file in weights if not file.is_file()]:
        raise InputError(f"The weight file {missing[0]} of {path.name} is missing. Put it beside the model.")
    constants = {tensor.name for tensor in graph.initializer}
    return Model(
        path=path,
        weights=weights,
        sha256=sha256(path, *weights),
        inputs=tuple(_spec(value) for value in graph.input if value.name not in constants),
        outputs=tuple(map(_spec, graph.output)),
        operators=frozenset(node.op_type for part in _graphs(graph) for node in part.node),
    )


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                yield from _graphs(inner)


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    if not value.type.HasField("tensor_type"):
        raise InputError(f"{value.name!r} is not a tensor. Export the model with tensors as its inputs and outputs.")
    tensor = value.type.tensor_type
    dims = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in tensor.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return TensorSpec(value.name, dtype, dims if tensor.HasField("shape") else None)
