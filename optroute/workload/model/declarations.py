"""What a model's file says of its tensors, and what to do where that is wrong.

Editing an input's shape leaves the shapes after it stale, and some exporters give one name to sizes that differ.
Runtimes trust both, so such a model is built from a corrected copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from optroute.errors import InputError
from optroute.onnx_graph import walking
from optroute.onnx_graph.inference import inferred_values
from optroute.workload.model.weights import copy_weights
from optroute.workload.tensors import numpy_type
from optroute.workload.types import Model, Shapes, TensorSpec

_Dims = tuple[int | str, ...] | None
_UNNAMED = "unnamed axis "


def spec_of(value: onnx.ValueInfoProto) -> TensorSpec:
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
    return TensorSpec(value.name, dtype, _dims(value))


def read_outputs(
    proto: onnx.ModelProto, inputs: Sequence[TensorSpec]
) -> tuple[tuple[TensorSpec, ...], tuple[str, ...]]:
    """The outputs as the operators give them, and the names of the tensors whose declarations are stale."""
    named = {
        spec.name: spec.dims and [dim or f"{_UNNAMED}{axis} of {spec.name}" for axis, dim in enumerate(spec.dims)]
        for spec in inputs
    }
    symbols = {dim for dims in named.values() for dim in dims or () if isinstance(dim, str)}
    inferred = inferred_values(proto, named) or {}
    declared = {value.name: value for value in proto.graph.output}
    stale = [
        value.name
        for value in (*declared.values(), *proto.graph.value_info)
        if value.name in inferred and _contradicts(_dims(value), _dims(inferred[value.name]), symbols)
    ]
    outputs = []
    for name, value in declared.items():
        is_untyped = not value.type.WhichOneof("value") and name in inferred  # As an output that was added by name.
        stale += [name] * is_untyped
        spec = spec_of(inferred[name] if is_untyped else value)
        outputs.append((spec, _dims(inferred[name]) if name in inferred else None))
    corrected = (_output(spec, dims, symbols, bool(stale)) for spec, dims in outputs)
    return tuple(corrected), tuple(dict.fromkeys(stale))


def rules_out(model: Model, shapes: Shapes) -> bool:
    """Whether its operators cannot take inputs of these shapes, as far as ONNX can tell without running them."""
    proto = onnx.load(model.path, format="protobuf", load_external_data=False)
    unknown = {name: [None] * len(shape) for name, shape in shapes.items()}
    return not inferred_values(proto, shapes, strict=True) and bool(inferred_values(proto, unknown, strict=True))


def checked_at(model: Model, shapes: Shapes) -> Model:
    """The model, less the names that its other tensors give to sizes which differ at these input shapes.

    ONNX Runtime shares memory among tensors whose shapes are named alike, and fails where they are not alike.
    """
    if not any(spec.is_dynamic for spec in model.inputs):
        return model
    proto = onnx.load(model.path, format="protobuf", load_external_data=False)
    inferred, inputs = inferred_values(proto, shapes) or {}, {spec.name for spec in model.inputs}
    sizes: dict[str, int] = {}
    wrong: dict[str, set[str]] = defaultdict(set)
    for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
        found = _dims(inferred[value.name]) if value.name in inferred else None
        for dim, size in zip(_dims(value) or (), found or (), strict=False):
            is_named = isinstance(dim, str) and dim and isinstance(size, int)
            if is_named and sizes.setdefault(str(dim), int(size)) != size and value.name not in inputs:
                wrong[value.name].add(str(dim))
    outputs = tuple(_unnamed(spec, wrong.pop(spec.name, ())) for spec in model.outputs)
    return replace(model, outputs=outputs, stale=tuple(dict.fromkeys((*model.stale, *wrong))))


def without_names(model: Model, names: Collection[str]) -> Model:
    """The dimensions of these names no longer tie one size to another."""
    inputs, outputs = (tuple(_unnamed(spec, names) for spec in side) for side in (model.inputs, model.outputs))
    return replace(model, inputs=inputs, outputs=outputs)


def corrected_copy(model: Model, folder: Path) -> Model:
    """Write a copy that declares the inputs and outputs as `model` has them, and no other tensor."""
    proto = onnx.load(model.path, format="protobuf", load_external_data=False)
    for body in walking.graphs(proto):
        body.ClearField("value_info")
    specs = {spec.name: spec for spec in (*model.outputs, *model.inputs)}
    for value in (*proto.graph.input, *proto.graph.output):
        if spec := specs.get(value.name):
            kind = onnx.helper.np_dtype_to_tensor_dtype(numpy_type(spec.dtype))
            dims = None if spec.dims is None else [dim or None for dim in spec.dims]
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, dims))
    folder.mkdir(parents=True)
    copy = folder / model.path.name
    copy.write_bytes(proto.SerializeToString())
    return replace(model, path=copy, weights=copy_weights(model.path, model.weights, folder), original=model)


def _unnamed(spec: TensorSpec, names: Collection[str]) -> TensorSpec:
    return replace(spec, dims=spec.dims and tuple("" if dim in names else dim for dim in spec.dims))


def _dims(value: onnx.ValueInfoProto) -> _Dims:
    tensor = value.type.tensor_type
    return tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    """Some exporters give every unknown size one name, which ties nothing together."""
    return dim.dim_value if dim.dim_value > 0 else "" if dim.dim_param in ("?", "-1", "None") else dim.dim_param


def _contradicts(declared: _Dims, inferred: _Dims, symbols: Collection[str]) -> bool:
    if declared is None or inferred is None:
        return False
    return len(declared) != len(inferred) or any(
        isinstance(said, int) and said != found and (isinstance(found, int) or found in symbols)
        for said, found in zip(declared, inferred, strict=True)
    )


def _output(spec: TensorSpec, inferred: _Dims, symbols: Collection[str], is_stale: bool) -> TensorSpec:
    """Once one declaration has proved stale, none is trusted."""
    if not is_stale:
        sizes = zip(spec.dims or (), inferred or (), strict=False)
        confirmed = inferred is not None and all(isinstance(said, str) or said == found for said, found in sizes)
        return replace(spec, is_confirmed=confirmed)
    if inferred is None:
        return replace(spec, dims=spec.dims and ("",) * len(spec.dims), is_confirmed=False)
    names = {symbol for symbol in symbols if not symbol.startswith(_UNNAMED)}
    return replace(spec, dims=tuple(dim if isinstance(dim, int) or dim in names else "" for dim in inferred))
