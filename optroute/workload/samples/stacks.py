"""Arrays that hold several samples, one after another along their first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from optroute.errors import InputError
from optroute.workload.samples.perf_analyzer import Flat
from optroute.workload.shapes.resolve import named_sizes
from optroute.workload.types import Model, Shapes, TensorSpec

Found = Mapping[str, np.ndarray | Path | Flat]
"""Tensors as their files give them. A raw file stays a path and a flat list flat, since the model gives the shape."""


@dataclass(frozen=True)
class Stack:
    shared: Found
    """What is the same for every sample."""
    stacked: Mapping[str, np.ndarray]
    """With the samples along a first axis of their own."""
    rows_left: int = 0
    """Rows at the end that are too few for another sample."""

    def __len__(self) -> int:
        return min(map(len, self.stacked.values()), default=1)

    def samples(self) -> list[Found]:
        return [
            {**self.shared, **{name: np.asarray(array[at]) for name, array in self.stacked.items()}}
            for at in range(len(self))
        ]


def unstack_inputs(found: Found, model: Model, served: Sequence[Shapes], largest: Shapes) -> Stack:
    """A batch that the engine is to accept, up to the shapes `largest`, is one sample. A larger one is several."""
    arrays = {spec: array for spec in model.inputs if isinstance(array := found[spec.name], np.ndarray)}
    if all(spec.fits(a.shape) and a.shape[:1] <= largest.get(spec.name, a.shape)[:1] for spec, a in arrays.items()):
        return Stack(found, {})
    stacks = [_split(found, {spec: _like(spec, shapes) for spec in arrays}) for shapes in served or [{}]]
    counts = [{len(array) for array in stack.stacked.values()} for stack in stacks]
    # Of several served shapes, the first that leaves no rows over is taken.
    even = sorted(
        (s for s, count in zip(stacks, counts, strict=True) if len(count) == 1), key=lambda s: s.rows_left > 0
    )
    if not even and len(counts[0]) > 1:
        held = ", ".join(f"{len(array):,} of {name!r}" for name, array in stacks[0].stacked.items())
        raise InputError(f"The arrays hold different numbers of samples: {held}. Give as many of each.")
    return even[0] if even else Stack(found, {})


def unstack_outputs(found: Found, model: Model, inputs: Shapes, count: int) -> Stack:
    """The references of `count` samples of these shapes, or of one where the arrays are no such stack."""
    sizes, batch = named_sizes(model.inputs, inputs), next((shape[0] for shape in inputs.values() if shape), 1)
    wanted = {}
    for spec in model.outputs:
        if not isinstance(array := found[spec.name], np.ndarray):
            continue
        dims = [sizes.get(dim, "") if isinstance(dim, str) else dim for dim in spec.dims or ("",) * array.ndim]
        wanted[spec] = (dims[0] or batch, *dims[1:]) if dims else ()
    stack = _split(found, wanted)
    is_whole = len(stack.stacked) == len(model.outputs) and {len(a) for a in stack.stacked.values()} == {count}
    return stack if is_whole else Stack(found, {})


def _like(spec: TensorSpec, shapes: Shapes) -> tuple[int | str, ...] | None:
    """A served shape gives the batch. The other sizes of a sample may differ from it."""
    if (shape := shapes.get(spec.name)) is None:
        return spec.dims
    return (*shape[:1], *(spec.dims or ("",) * len(shape))[1:])


def _split(found: Found, wanted: Mapping[TensorSpec, tuple[int | str, ...] | None]) -> Stack:
    stacked, rows_left = {}, 0
    for spec, dims in wanted.items():
        array, one = found[spec.name], TensorSpec(spec.name, spec.dtype, dims)
        assert isinstance(array, np.ndarray)
        rows = dims[0] if dims else None
        if dims is None or not array.ndim or (one.fits(array.shape)) or (not dims and array.size == 1):
            continue
        if len(array) and spec.fits(array.shape[1:]) and array.ndim == len(dims) + 1:
            stacked[spec.name] = array
        elif isinstance(rows, int) and len(array) > rows > 0 and one.fits((rows, *array.shape[1:])):
            count, rows_left = divmod(len(array), rows)
            stacked[spec.name] = array[: count * rows].reshape(count, rows, *array.shape[1:])
    return Stack({name: given for name, given in found.items() if name not in stacked}, stacked, rows_left)
