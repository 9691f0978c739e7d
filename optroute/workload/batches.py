"""A workload whose requests are single rows, which a server joins into batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.errors import InputError
from optroute.workload import tensors
from optroute.workload.shapes.resolve import check_fit, format_shape
from optroute.workload.shapes.traffic import Range, labels
from optroute.workload.types import Case, Model, Served, Shapes, Workload


def with_rows(shapes: Shapes, rows: int | None) -> Shapes:
    """Without a number of rows, the shapes stay as they are."""
    return {name: (rows, *shape[1:]) for name, shape in shapes.items()} if rows else shapes


def inputs_for(source: Served | Case, batch: int | None) -> dict[str, np.ndarray]:
    """A batch repeats the sample's rows as often as it needs."""
    sample = tensors.load(source.inputs)
    return {name: each.take(range(batch), 0, mode="wrap") for name, each in sample.items()} if batch else sample


def split(whole: Tensors, size: int | None) -> list[Tensors]:
    """In parts of at most so many rows. Without a size it stays whole."""
    if not size:
        return [whole]
    starts = range(0, max(1, *map(len, whole.values())), size)
    return [{name: tensor[start : start + size] for name, tensor in whole.items()} for start in starts]


def joined(parts: Sequence[Tensors]) -> Tensors:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]


def widened(accepted: Range, model: Model, batches: Sequence[int]) -> Range:
    """The range that also holds every batch up to the largest, since a server runs some before they are full."""
    if not batches:
        return accepted
    for spec in model.inputs:
        if not accepted.largest[spec.name] or (spec.dims and isinstance(spec.dims[0], int)):
            raise InputError(
                f"--batches joins rows along the first axis, and the model fixes the input {spec.name!r} as "
                f"{format_shape(spec.dims)}. Export it with that axis dynamic, or leave --batches out."
            )
    if len(rows := {shape[0] for shape in accepted.largest.values()}) > 1:
        raise InputError("--batches joins rows along the first axis, and the inputs do not share one. Leave it out.")
    largest = with_rows(accepted.largest, max(*rows, *batches))
    try:
        check_fit(model.inputs, largest)
    except InputError as error:
        raise InputError(f"--batches: {error}") from None
    return Range(with_rows(accepted.smallest, 1), largest)


def in_single_rows(workload: Workload) -> Workload:
    """The traffic with each row as a request of its own."""
    alike: dict[object, list[Served]] = {}
    for served in workload.traffic:
        alike.setdefault(tuple(with_rows(served.shapes, 1).values()), []).append(served)
    total = sum(map(_share_of_rows, workload.traffic))
    merged = [(sum(map(_share_of_rows, each)) / total, max(each, key=rows_of)) for each in alike.values()]
    merged.sort(key=lambda each: -each[0])
    mix = [(with_rows(served.shapes, 1), weight) for weight, served in merged]
    names = labels(workload.model, mix)
    traffic = (Served(name, *each, served.inputs) for name, each, (_, served) in zip(names, mix, merged, strict=True))
    return replace(workload, traffic=tuple(traffic))


def rows_of(served: Served) -> int:
    return next((shape[0] for shape in served.shapes.values() if shape), 1)


def _share_of_rows(served: Served) -> float:
    return served.weight * rows_of(served)
