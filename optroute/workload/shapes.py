"""Shapes as people type them, checked against the model."""

from __future__ import annotations

import re

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload.workload import Model, Shapes, TensorSpec

_ENTRY = re.compile(r"\s*(.+?)\s*:\s*(\d+(?:\s*[xX×]\s*\d+)*)\s*(?:,|$)")


def parse_shapes(text: str) -> Shapes:
    """Read `NAME:8x128,OTHER:8x128`."""
    shapes: Shapes = {}
    position = 0
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            raise InputError(
                f"Cannot read the shapes at {text[position:]!r}. Write them like input_ids:8x128,mask:8x128."
            )
        shapes[entry[1]] = tuple(map(int, re.findall(r"\d+", entry[2])))
        position = entry.end()
    return shapes


def format_shape(dims: tuple[int | str, ...]) -> str:
    return "x".join(str(dim) if dim != "" else "?" for dim in dims) or "scalar"


def label(shapes: Shapes) -> str:
    return ",".join(dict.fromkeys(map(format_shape, shapes.values())))


def resolve(model: Model, given: Shapes) -> Shapes:
    """A shape for every input, from the model where it is static."""
    names = [spec.name for spec in model.inputs]
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"The model has no input {unknown[0]!r}. {suggestion(unknown[0], names)}")
    return {spec.name: _resolve_one(spec, given.get(spec.name)) for spec in model.inputs}


def _resolve_one(spec: TensorSpec, shape: tuple[int, ...] | None) -> tuple[int, ...]:
    wanted = "of unknown rank" if spec.dims is None else format_shape(spec.dims)
    if shape is None:
        if spec.dims is None or not all(isinstance(dim, int) for dim in spec.dims):
            raise InputError(f"Input {spec.name!r} is {wanted}, which is dynamic. Give --shapes or --inputs.")
        return tuple(map(int, spec.dims))
    if spec.dims is not None and (
        len(shape) != len(spec.dims)
        or any(isinstance(dim, int) and dim != size for dim, size in zip(spec.dims, shape, strict=True))
    ):
        raise InputError(f"Input {spec.name!r} is {wanted} in the model, not {format_shape(shape)}. Correct the shape.")
    return shape
