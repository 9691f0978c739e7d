"""Whether requests to a model may be joined along the first axis, found out by running it. This runs in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from optroute.accuracy.comparison import Mismatch, Sample, Tensors, fingerprint
from optroute.accuracy.metrics import DEFAULT_METRIC, difference, is_floating
from optroute.workload import tensors
from optroute.workload.samples.synthetic import generate_sample, resize_sample
from optroute.workload.types import Workload

Run = Callable[[Tensors], Tensors]
_ROWS = 3
_ERROR_IN_PLACE = 1e-4
_ERROR_WHEN_MOVED = 0.03
"""A row in another place may get another kernel, whose rounding can tip a quantised value over."""


def obstacle_to_batching(workload: Workload, run: Run) -> str | None:
    """None only if each row of every output belongs to one row of the inputs, and depends on no other.

    The names of axes prove nothing, since exporters call a count of detections `batch` too.
    """
    every_shape = (workload.smallest, workload.largest, *(served.shapes for served in workload.traffic))
    if not all(len({shape[:1] for shape in shapes.values()}) == 1 and all(shapes.values()) for shapes in every_shape):
        return "The inputs do not share a first axis."
    is_fixed = any(spec.dims and isinstance(spec.dims[0], int) for spec in workload.model.inputs)
    size = next(iter(workload.largest.values()))[0] if is_fixed else _ROWS
    if size < 2:
        return "The model's first axis is fixed at one row."
    rows = _rows(workload, 2 * size)
    # Two batches, one that takes its rows from both in turn, and one that moves rows to other places.
    first, second = range(size), range(size, 2 * size)
    mixed = [row + size * (row % 2) for row in first]
    moved = [size - 1, *range(size - 1)] if is_fixed else [size - 1]
    answers = []
    for batch in (first, second, mixed, moved):
        answers.append(run({name: np.concatenate([rows[row][name] for row in batch]) for name in rows[0]}))
        if odd := [name for name, output in answers[-1].items() if output.shape[:1] != (len(batch),)]:
            return f"The output {odd[0]!r} does not have one row for each row of the inputs."
    for name in answers[0]:
        one, other, of_mixed, of_moved = (answer[name] for answer in answers)
        if fingerprint(one) == fingerprint(other):
            return (
                f"The output {name!r} was the same for all inputs, so nothing shows that its rows are independent. "
                "Give --inputs on which it varies."
            )
        in_place = (of_mixed[::2], one[::2], _ERROR_IN_PLACE), (of_mixed[1::2], other[1::2], _ERROR_IN_PLACE)
        if not all(_agree(*compared) for compared in (*in_place, (of_moved, one[moved], _ERROR_WHEN_MOVED))):
            return f"A row of the output {name!r} changes with the other rows of its batch."
    return None


def _rows(workload: Workload, wanted: int) -> Sequence[Tensors]:
    """Distinct rows of the heaviest shape. Generated ones make up for a lack of samples."""
    specs, heaviest = workload.model.inputs, workload.traffic[0].shapes
    one_row = {name: (1, *shape[1:]) for name, shape in heaviest.items()}

    def of_samples() -> Iterator[Tensors]:
        seen = set()
        for case in workload.distinct("search", "held-out"):
            sample = tensors.load(case.inputs)
            for index in range(min(map(len, sample.values()))):
                row = resize_sample(specs, {name: tensor[index, None] for name, tensor in sample.items()}, one_row)
                if (content := tuple(map(fingerprint, row.values()))) not in seen:
                    seen.add(content)
                    yield row

    return list(islice(chain(of_samples(), (generate_sample(specs, one_row, seed) for seed in range(wanted))), wanted))


def _agree(actual: np.ndarray, expected: np.ndarray, most_error: float) -> bool:
    metric, most_error = (DEFAULT_METRIC, most_error) if is_floating(expected.dtype.name) else ("exact", 0)
    try:
        return difference(metric, "", Sample({"": actual}, {"": expected})).error <= most_error
    except Mismatch:
        return False
