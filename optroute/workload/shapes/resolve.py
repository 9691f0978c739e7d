"""Shapes checked against the model, and written for people."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.units import format_size
from optroute.workload.shapes.formulas import worked_out
from optroute.workload.shapes.parse import UNNAMED, parse_shapes
from optroute.workload.tensors import numpy_type
from optroute.workload.types import MAX_SAMPLE_BYTES, Model, Shapes, TensorSpec

_MOST_DIMENSIONS = 32


def format_shape(dims: tuple[int | str, ...] | None) -> str:
    if dims is None:
        return "of unknown rank"
    joint = "x" if all(isinstance(dim, int) for dim in dims) else " x "
    return joint.join(str(dim) if dim != "" else "?" for dim in dims) or "scalar"


def label(shapes: Shapes) -> str:
    """It has no comma, since it becomes part of a knob's name."""
    return "+".join(dict.fromkeys(map(format_shape, shapes.values()))) or "no inputs"


def read_shapes(model: Model, text: str, otherwise: Shapes | None = None) -> Shapes:
    """A shape for every input.

    One that `text` leaves out follows from the names of its dimensions, which may be formulas, or from `otherwise`.
    """
    names = [spec.name for spec in model.inputs]
    symbols = [dim for spec in model.inputs for dim in spec.dims or () if isinstance(dim, str) and dim]
    typed = parse_shapes(text, [*names, *symbols]) if text else {}
    given = {name: shape for name, shape in typed.items() if name in names}
    sizes = {}
    for key, shape in typed.items():
        if key in symbols and key not in names and len(shape) == 1:
            sizes[key] = shape[0]
        elif key not in names:
            given = {**dict.fromkeys(_meant_by(key, shape, model), shape), **given}
    check_fit(model.inputs, given)
    sizes |= named_sizes(model.inputs, given)
    formulas = true_formulas(model.inputs, [otherwise]) if otherwise else symbols
    sizes = _formula_sizes(formulas, named_sizes(model.inputs, otherwise or {}) | sizes) | sizes
    shapes = {
        spec.name: given[spec.name] if spec.name in given else _completed(spec, sizes, (otherwise or {}).get(spec.name))
        for spec in model.inputs
    }
    check_fit(model.inputs, shapes)
    return shapes


def check_shapes(specs: Sequence[TensorSpec], shapes: Shapes) -> None:
    """Refuse shapes that do not fit, or in which one dimension's name has two sizes."""
    check_fit(specs, shapes)
    for clash in clashes(specs, shapes).values():
        raise InputError(f"{clash}. The model needs them to be equal, so correct the shape.")


def check_fit(specs: Sequence[TensorSpec], shapes: Shapes) -> None:
    total = 0
    for spec in (spec for spec in specs if spec.name in shapes):
        shape = shapes[spec.name]
        if not spec.fits(shape):
            raise InputError(
                f"Input {spec.name!r} is {format_shape(spec.dims)} in the model, not {format_shape(shape)}. "
                "Correct the shape."
            )
        if len(shape) > _MOST_DIMENSIONS:
            raise InputError(
                f"Input {spec.name!r} has {len(shape):,} dimensions, over the limit of {_MOST_DIMENSIONS}. "
                "Export the model with fewer."
            )
        total += math.prod(max(size, 1) for size in shape) * numpy_type(spec.dtype).itemsize
    if total > MAX_SAMPLE_BYTES:
        raise InputError(
            f"Inputs of {label(shapes)} are over the limit of {format_size(MAX_SAMPLE_BYTES)} for one sample. "
            "Check the shape."
        )


def named_sizes(specs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, int]:
    """The size of each named dimension that has just one."""
    unclear = clashes(specs, shapes)
    return {dim: size for dim, size, _ in _named_axes(specs, shapes) if dim not in unclear}


def true_formulas(specs: Sequence[TensorSpec], seen: Sequence[Shapes]) -> set[str]:
    """Those that all of these shapes bear out. Some exporters write `past + 1` where any length may follow."""
    formulas = {dim for dim, _, _ in _named_axes(specs, seen[0])}
    for shapes in seen:
        if formulas:
            sizes = named_sizes(specs, shapes)
            formulas = {dim for dim, size in _formula_sizes(formulas, sizes).items() if size == sizes.get(dim)}
    return formulas


def keeping(formulas: Collection[str], specs: Sequence[TensorSpec], shapes: Shapes) -> Shapes:
    """These shapes, with each dimension that is one of the `formulas` worked out afresh."""
    sizes = _formula_sizes(formulas, named_sizes(specs, shapes))
    return {spec.name: _completed(spec, sizes, shapes[spec.name]) for spec in specs}


def matches(name: str, pattern: str) -> bool:
    """A pattern has a star. Brackets stand for themselves, since tensors' names hold them."""
    return name == pattern or ("*" in pattern and fnmatchcase(name, pattern.replace("[", "[[]")))


def clashes(specs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, str]:
    """The names of dimensions that have two sizes, each with a clause that says where."""
    first: dict[str, tuple[int, str]] = {}
    found: dict[str, str] = {}
    for dim, size, tensor in _named_axes(specs, shapes):
        other_size, other = first.setdefault(dim, (size, tensor))
        if size != other_size:
            sizes = f"both {other_size} and {size}" if other == tensor else f"{other_size} in {other!r} but {size}"
            found.setdefault(dim, f"The dimension {dim!r} is {sizes} in {tensor!r}")
    return found


def _formula_sizes(formulas: Collection[str], sizes: dict[str, int]) -> dict[str, int]:
    return {dim: size for dim in formulas if (size := worked_out(dim, sizes)) is not None}


def _named_axes(specs: Sequence[TensorSpec], shapes: Shapes) -> Iterator[tuple[str, int, str]]:
    for spec in specs:
        for dim, size in zip(spec.dims or (), shapes.get(spec.name, ()), strict=False):
            if isinstance(dim, str) and dim:
                yield dim, size, spec.name


def _meant_by(key: str, shape: tuple[int, ...], model: Model) -> list[str]:
    """The inputs that a shape without a name, or with a wildcard, is for."""
    if key == UNNAMED:
        candidates = [spec for spec in model.inputs if spec.is_dynamic] or list(model.inputs)
        return [spec.name for spec in [spec for spec in candidates if spec.fits(shape)] or candidates[:1]]
    names = [spec.name for spec in model.inputs]
    if meant := [name for name in names if matches(name, key)]:
        return meant
    if key in model.listed_weights:
        return []  # Tools that write a shape for every listed input name the weights too.
    raise InputError(f"The model has no input {key!r}. {suggestion(key, names)}")


def _completed(spec: TensorSpec, sizes: dict[str, int], otherwise: tuple[int, ...] | None) -> tuple[int, ...]:
    if otherwise is not None:
        dims = spec.dims or otherwise
        return tuple(sizes.get(str(dim), size) for dim, size in zip(dims, otherwise, strict=True))
    known = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in spec.dims or ()]
    if spec.dims is not None and all(isinstance(dim, int) for dim in known):
        return tuple(map(int, known))
    unknown = ", ".join(dim or f"axis {axis}" for axis, dim in enumerate(known) if isinstance(dim, str)) or "any axis"
    example = "x".join(str(dim) if isinstance(dim, int) else "8" for dim in known) or "8x128"
    raise InputError(
        f"Input {spec.name!r} is {format_shape(spec.dims)}, which is dynamic, and nothing gives the size of {unknown}. "
        f"Give it with --shapes, as in {spec.name}:{example}, or give samples with --inputs."
    )
