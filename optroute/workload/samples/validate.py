"""The user's samples and references, checked against the model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload.samples import formats
from optroute.workload.samples.find import Group, Side
from optroute.workload.samples.formats import Sample
from optroute.workload.shapes.resolve import check_shapes, format_shape
from optroute.workload.tensors import converted, numpy_type
from optroute.workload.types import Model, Shapes, TensorSpec

Found = Mapping[str, np.ndarray | Path]
"""One sample as its files give it. A raw file stays a path, since its type and shape come from the model."""


def read_groups(groups: Sequence[Group], side: Side) -> Iterator[tuple[str, Found]]:
    """One sample at a time, each with its origin for messages."""
    for group in groups:
        if isinstance(group, dict):
            yield " and ".join(map(str, group.values())), dict(_tensor(*item, side) for item in group.items())
        elif group.suffix.lower() == ".npz":
            yield str(group), formats.read_npz(group)
        elif samples := formats.read_polygraphy(group):
            yield from ((f"{group}, sample {number}", sample) for number, sample in enumerate(samples, 1))
        else:
            raise InputError(f"{group} holds no samples. Check that it is the right file.")


def fit_inputs(found: Found, model: Model, served: Sequence[Shapes]) -> Sample:
    """The sample in the model's types. Raw files have one of the `served` shapes, if there are any."""
    side = Side.inputs(model)
    found = _complete(found, side)
    raw = {spec: file for spec in side.specs if isinstance(file := found[spec.name], Path)}
    fitting = [shapes for shapes in served if all(_holds(file, spec, shapes[spec.name]) for spec, file in raw.items())]
    if served:
        return _fit(found, side, (fitting or served)[0])
    return _fit(found, side, {spec.name: _raw_shape(file, spec, {}) for spec, file in raw.items()})


def fit_outputs(found: Found, model: Model, input_shapes: Shapes) -> Sample:
    """The reference in the model's types. The shape of a raw file follows from those of the sample's inputs."""
    side, sizes = Side.outputs(model), check_shapes(model.inputs, input_shapes)
    found = _complete(found, side)
    raw = {spec: file for spec in side.specs if isinstance(file := found[spec.name], Path)}
    shapes = {spec.name: _raw_shape(file, spec, sizes, input_shapes.values()) for spec, file in raw.items()}
    return _fit(found, side, shapes)


def _complete(found: Found, side: Side) -> Found:
    if list(found) == ["arr_0"] and len(side.specs) == 1:  # What numpy.savez calls an array without a name.
        return {side.names[0]: found["arr_0"]}
    if unknown := [name for name in found if name not in (*side.names, *side.others)]:
        raise InputError(f"The model has no {side.word} {unknown[0]!r}. {suggestion(unknown[0], side.names)}")
    if missing := [name for name in side.names if name not in found]:
        raise InputError(f"The {side.word} {missing[0]!r} is missing (found: {', '.join(found) or 'none'}). Add it.")
    return found


def _fit(found: Found, side: Side, raw_shapes: Shapes) -> Sample:
    sample = {}
    for spec in side.specs:
        given = found[spec.name]
        tensor = _read_raw(given, spec, raw_shapes[spec.name]) if isinstance(given, Path) else given
        sample[spec.name] = _shaped(converted(tensor, spec.dtype, spec.name), spec, side)
    return sample


def _tensor(name: str, file: Path, side: Side) -> tuple[str, np.ndarray | Path]:
    if file.suffix.lower() == ".pb":
        own_name, tensor = formats.read_tensor_proto(file)
        return own_name if own_name in side.names else name, tensor
    return name, formats.read_npy(file) if file.suffix.lower() == ".npy" else file


def _shaped(tensor: np.ndarray, spec: TensorSpec, side: Side) -> np.ndarray:
    if tensor.shape in ((), (1,)) and spec.dims in ((), (1,)):
        return tensor.reshape((1,) * len(spec.dims))
    if not spec.fits(tensor.shape):
        raise InputError(
            f"The {side.word} {spec.name!r} is {format_shape(tensor.shape)}, and the model's is "
            f"{format_shape(spec.dims)}. Correct the shape."
        )
    return tensor


def _holds(file: Path, spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    return file.stat().st_size == math.prod(shape) * numpy_type(spec.dtype).itemsize


def _raw_shape(
    file: Path, spec: TensorSpec, sizes: Mapping[str, int], like: Iterable[tuple[int, ...]] = ()
) -> tuple[int, ...]:
    """The file's size settles one unknown dimension. Several are those of a shape in `like`, if that gives its size."""
    dims = [sizes.get(dim, -1) if isinstance(dim, str) else dim for dim in spec.dims or ()]
    for other in like if dims.count(-1) > 1 else ():
        guess = tuple(other[axis] if dim < 0 and axis < len(other) else dim for axis, dim in enumerate(dims))
        if -1 not in guess and _holds(file, spec, guess):
            return guess
    if spec.dims is None or dims.count(-1) > 1:
        raise InputError(
            f"A raw file does not say its shape, and {spec.name!r} is {format_shape(spec.dims)}. "
            "Give it as .npy, or give an input's shape with --shapes."
        )
    known = math.prod(dim for dim in dims if dim >= 0) * numpy_type(spec.dtype).itemsize
    return tuple(dim if dim >= 0 else -(-file.stat().st_size // max(known, 1)) for dim in dims)


def _read_raw(file: Path, spec: TensorSpec, shape: tuple[int, ...]) -> np.ndarray:
    dtype = numpy_type(spec.dtype)
    if not _holds(file, spec, shape):
        raise InputError(
            f"{file.name} has {file.stat().st_size:,} bytes, and {spec.name!r} as {format_shape(shape)} of "
            f"{spec.dtype} takes {math.prod(shape) * dtype.itemsize:,}. Check its type and shape."
        )
    return np.fromfile(file, np.uint8).view(dtype).reshape(shape)
