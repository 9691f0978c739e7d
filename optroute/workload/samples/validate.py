"""The user's samples and references, checked against the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload import tensors
from optroute.workload.samples import formats
from optroute.workload.samples.find import Group
from optroute.workload.samples.formats import Sample
from optroute.workload.samples.names import Side
from optroute.workload.samples.perf_analyzer import Flat
from optroute.workload.samples.stacks import Found
from optroute.workload.shapes.resolve import format_shape, named_sizes
from optroute.workload.tensors import converted, numpy_type
from optroute.workload.types import Model, Shapes, TensorSpec


def read_groups(groups: Sequence[Group], side: Side, warn: Callable[[str], None]) -> Iterator[tuple[str, Found]]:
    """What the files hold, one sample or stack of samples at a time, each with its origin for messages."""
    for group in groups:
        if isinstance(group, dict):
            if unknown := [name for name in group if name not in (*side.names, *(s.name for s in side.others))]:
                raise _no_such_tensor(unknown[0], side)
            yield " and ".join(map(str, group.values())), dict(_tensor(*item, side) for item in group.items())
        elif group.suffix.lower() == ".npz":
            yield from _by_name(str(group), formats.read_npz(group), side, warn)
        elif samples := formats.read_json(group, wants_outputs=side.word == "output"):
            for number, sample in enumerate(samples, 1):
                yield from _by_name(f"{group}, sample {number}", sample, side, warn)
        else:
            raise InputError(f"{group} holds no samples. Check that it is the right file.")


def complete(found: Found, side: Side) -> tuple[Found, Found]:
    """The side's tensors, and those that are not the model's, such as labels."""
    known = {*side.names, *(spec.name for spec in side.others)}
    extra = {name: given for name, given in found.items() if name not in known}
    if missing := [name for name in side.names if name not in found]:
        if extra:
            raise _no_such_tensor(next(iter(extra)), side, missing)
        raise InputError(f"The {side.word} {missing[0]!r} is missing (found: {', '.join(found) or 'none'}). Add it.")
    own = {name: found[name] for name in side.names}
    for spec in side.specs:  # A flat list with a shape of its own may be a stack, like any array.
        if isinstance(given := own[spec.name], Flat) and given.shape is not None:
            own[spec.name] = given.shaped(spec, [], may_be_row=False)
    return own, extra


def fit_inputs(found: Found, model: Model, served: Sequence[Shapes]) -> Sample:
    """The sample in the model's types. Raw files have one of the `served` shapes, if there are any."""
    side = Side.inputs(model)
    found = _unflattened(found, side, served)
    raw = {spec: file for spec in side.specs if isinstance(file := found[spec.name], Path)}
    fitting = [shapes for shapes in served if all(_holds(file, spec, shapes[spec.name]) for spec, file in raw.items())]
    if served:
        return _fit(found, side, (fitting or served)[0])
    return _fit(found, side, {spec.name: _raw_shape(file, spec, {}) for spec, file in raw.items()})


def fit_outputs(found: Found, model: Model, input_shapes: Shapes) -> Sample:
    """The reference in the model's types. The shape of a raw file follows from those of the sample's inputs."""
    side, sizes = Side.outputs(model), named_sizes(model.inputs, input_shapes)
    raw = {spec: file for spec in side.specs if isinstance(file := found[spec.name], Path)}
    shapes = {spec.name: tuple(sizes.get(str(dim), dim) for dim in spec.dims or ()) for spec in side.specs}
    found = _unflattened(found, side, [shapes])
    shapes |= {spec.name: _raw_shape(file, spec, sizes, input_shapes.values()) for spec, file in raw.items()}
    return _fit(found, side, shapes)


def _by_name(origin: str, found: Found, side: Side, warn: Callable[[str], None]) -> Iterator[tuple[str, Found]]:
    """Where the model has one tensor on this side, each array without a name is a sample of it."""
    unnamed = formats.unnamed_arrays(found)
    if not unnamed or len(side.specs) != 1 or side.names[0] in found:
        yield origin, found
        return
    if unnamed[1:]:
        cure = f"name the samples, as in numpy.savez(file, **{{{side.names[0]!r}: ...}})."
        arrays = {name: np.asarray(found[name]) for name in unnamed}
        first = arrays[unnamed[0]]
        for name, other in arrays.items():
            if (other.dtype.kind, other.ndim) != (first.dtype.kind, first.ndim):
                raise InputError(
                    f"{origin}: {unnamed[0]} is {first.dtype} {format_shape(first.shape)} and {name} is {other.dtype} "
                    f"{format_shape(other.shape)}, so they are not both samples. To skip labels, {cure}"
                )
        warn(f"Every array without a name was read as the {side.word} {side.names[0]!r}. If some are labels, {cure}")
    named = {name: found[name] for name in sorted(found.keys() - unnamed)}
    for name in unnamed:
        yield f"{origin}, {name}" if unnamed[1:] else origin, {**named, side.names[0]: found[name]}


def _unflattened(found: Found, side: Side, likely: Sequence[Mapping[str, tuple[int | str, ...]]]) -> Found:
    flat = {spec: given for spec in side.specs if isinstance(given := found[spec.name], Flat)}
    shaped = {
        spec.name: given.shaped(spec, [shapes[spec.name] for shapes in likely], may_be_row=side.word == "input")
        for spec, given in flat.items()
    }
    return {**found, **shaped}


def _no_such_tensor(name: str, side: Side, missing: Sequence[str] = ()) -> InputError:
    if formats.unnamed_arrays([name]):
        return InputError(
            f"The arrays have no names, and the model has several {side.word}s. "
            f"Name each, as in numpy.savez(file, **{{{side.names[0]!r}: ...}})."
        )
    return InputError(f"The model has no {side.word} {name!r}. {suggestion(name, missing or side.names)}")


def _fit(found: Found, side: Side, expected: Mapping[str, tuple[int | str, ...]]) -> Sample:
    """`expected` is whole for each raw file."""
    sample = {}
    for spec in side.specs:
        given, dims = found[spec.name], expected.get(spec.name, spec.dims)
        tensor = _read_raw(given, spec, tuple(map(int, dims or ()))) if isinstance(given, Path) else given
        assert isinstance(tensor, np.ndarray)
        sample[spec.name] = _shaped(converted(tensor, spec.dtype, spec.name), spec, side, dims)
    return sample


def _tensor(name: str, file: Path, side: Side) -> tuple[str, np.ndarray | Path]:
    if file.suffix.lower() == ".pb":
        own_name, tensor = formats.read_tensor_proto(file)
        return own_name if own_name in side.names else name, tensor
    return name, formats.read_npy(file) if file.suffix.lower() == ".npy" else file


def _shaped(tensor: np.ndarray, spec: TensorSpec, side: Side, expected: tuple[int | str, ...] | None) -> np.ndarray:
    if tensor.shape in ((), (1,)) and spec.dims in ((), (1,)):
        return tensor.reshape((1,) * len(spec.dims))
    if spec.fits(tensor.shape):
        return tensor
    if expected and expected[0] == 1 and spec.fits((1, *tensor.shape)):  # Saved without its batch of one.
        return tensor[np.newaxis]
    if not spec.is_confirmed:
        return tensor
    cure = "Correct the shape."
    if spec.fits((1, *tensor.shape)):
        cure = f"If it lacks only its batch axis, give --shapes {spec.name}:{format_shape((1, *tensor.shape))}."
    elif tensor.ndim > 2 and spec.fits(np.moveaxis(tensor, -1, 1).shape):
        cure = "Its channels seem to come last, and the model's come first: transpose it."
    elif spec.dims and isinstance(rows := spec.dims[0], int) and spec.fits((rows, *tensor.shape[1:])):
        cure += " If it is a loader's short last batch, leave it out, as drop_last=True does."
    raise InputError(
        f"The {side.word} {spec.name!r} is {format_shape(tensor.shape)}, and the model's is "
        f"{format_shape(spec.dims)}. {cure}"
    )


def _holds(file: Path, spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    return file.stat().st_size == tensors.packed_size(numpy_type(spec.dtype), shape)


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
    known = math.prod(dim for dim in dims if dim >= 0) * tensors.bits(numpy_type(spec.dtype))
    return tuple(dim if dim >= 0 else -(-8 * file.stat().st_size // max(known, 1)) for dim in dims)


def _read_raw(file: Path, spec: TensorSpec, shape: tuple[int, ...]) -> np.ndarray:
    dtype = numpy_type(spec.dtype)
    if not _holds(file, spec, shape):
        raise InputError(
            f"{file.name} has {file.stat().st_size:,} bytes, and {spec.name!r} as {format_shape(shape)} of "
            f"{spec.dtype} takes {tensors.packed_size(dtype, shape):,}. Check its type and shape. "
            "If it holds several samples, save it as .npy."
        )
    return tensors.unpacked(file.read_bytes(), dtype, shape)
