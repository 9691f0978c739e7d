"""Whether requests to a model may be joined along the first axis, found out by running it. This runs in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from optroute.accuracy.comparison import Mismatch, Sample, Tensors, fingerprint
from optroute.accuracy.metrics import DEFAULT_METRIC, difference, is_floating
from optroute.workload import tensors
from optroute.workload.samples.synthetic import generate_sample, resize_sample
from optroute.workload.types import TensorSpec, Workload

Run = Callable[[Tensors], Tensors]
_ROWS = 3
_ROWS_FOR_LABELS = 72
"""A label often stays the same by chance when the values behind it change."""
_MOST_ROWS_READ = 1000
_ERROR_IN_PLACE = 1e-4
_ERROR_WHEN_MOVED = 0.03
"""A row in another place may get another kernel, whose rounding can tip a quantised value over."""


class _Obstacle(Exception):
    """A run has shown that requests must not be joined. The message says why."""


def obstacle_to_batching(workload: Workload, run: Run) -> str | None:
    """None only if each row of every output belongs to one row of the inputs, and depends on no other.

    The names of axes prove nothing, since exporters call a count of detections `batch` too.
    """
    every_shape = (workload.smallest, workload.largest, *(served.shapes for served in workload.traffic))
    if not all(len({shape[:1] for shape in shapes.values()}) == 1 and all(shapes.values()) for shapes in every_shape):
        return "The inputs do not share a first axis."
    try:
        _try_batches(workload, run)
    except _Obstacle as obstacle:
        return str(obstacle)
    if counted := sorted(workload.model.sized_by_data):  # Samples with one detection each would pass any run.
        return f"The size of the output {counted[0]!r} may depend on the values of the inputs."
    return None


def _try_batches(workload: Workload, run: Run) -> None:
    specs, rng = workload.model.inputs, np.random.default_rng(0)
    is_fixed = any(spec.dims and isinstance(spec.dims[0], int) for spec in specs)
    largest = next(iter(workload.largest.values()))[0]
    size = largest if is_fixed else _ROWS
    if size < 2:
        raise _Obstacle("The model's first axis is fixed at one row.")
    # Rows are moved to other places in a fixed batch. Otherwise one runs alone, and all run in the largest batch.
    moves = [[size - 1, *range(size - 1)] if is_fixed else [size - 1]]
    in_largest = [rng.integers(2 * size, size=largest).tolist()] if largest not in (1, size) else []
    supply = cycle(_rows(workload, 2 * size, rng))
    most_distinct = dict.fromkeys((spec.name for spec in workload.model.outputs), 0)
    for attempt in range(max(2, _ROWS_FOR_LABELS // (2 * size))):
        taken = list(islice(supply, 2 * size))
        rows = [taken[index] for index in rng.permutation(len(taken))]
        answers = _answers_when_faded(_faded(rows, specs, rng), moves, run) if attempt % 2 else None
        answers = answers or _independent_answers(rows, moves if attempt else moves + in_largest, run)
        for name, answer in answers.items():
            most_distinct[name] = max(most_distinct[name], len(set(map(fingerprint, answer[:, None]))))
        if attempt and all(is_floating(a.dtype.name) and most_distinct[name] == len(a) for name, a in answers.items()):
            return
    if constant := [name for name, count in most_distinct.items() if count < 2]:
        raise _Obstacle(
            f"The output {constant[0]!r} was the same for all inputs, so nothing shows that its rows are independent. "
            "Give --inputs on which it varies."
        )


def _independent_answers(rows: Sequence[Tensors], moves: Sequence[Sequence[int]], run: Run) -> Tensors:
    """The rows run as two batches. One that takes its rows from both in turn must agree, and so must the `moves`."""
    size = len(rows) // 2
    first, second = _answers(rows[:size], run), _answers(rows[size:], run)
    mixed = [row + size * (row % 2) for row in range(size)]
    answers = {}
    for name in first:
        if first[name].shape != second[name].shape:
            raise _Obstacle(f"The size of the output {name!r} depends on the values of the inputs.")
        answers[name] = np.concatenate([first[name], second[name]])
    for batch, most_error in ((mixed, _ERROR_IN_PLACE), *((moved, _ERROR_WHEN_MOVED) for moved in moves)):
        for name, answer in _answers([rows[row] for row in batch], run).items():
            if not _agree(answer, answers[name][batch], most_error):
                raise _Obstacle(f"A row of the output {name!r} changes with the other rows of its batch.")
    return answers


def _answers_when_faded(rows: Sequence[Tensors], moves: Sequence[Sequence[int]], run: Run) -> Tensors | None:
    try:
        return _independent_answers(rows, moves, run)
    except _Obstacle:
        raise
    except Exception:  # A model need not take values that no sample has.
        return None


def _answers(rows: Sequence[Tensors], run: Run) -> Tensors:
    answers = run({name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
    if odd := [name for name, output in answers.items() if output.shape[:1] != (len(rows),)]:
        raise _Obstacle(f"The output {odd[0]!r} does not have one row for each row of the inputs.")
    return answers


def _rows(workload: Workload, fewest: int, rng: np.random.Generator) -> Iterator[Tensors]:
    """Distinct rows of the heaviest shape, drawn from all samples. Generated ones make up for a lack of those."""
    specs, heaviest = workload.model.inputs, workload.traffic[0].shapes
    one_row = {name: (1, *shape[1:]) for name, shape in heaviest.items()}
    are_synthetic, seen = workload.provenance["synthetic"], set()
    cases = [] if are_synthetic else sorted(workload.distinct("search", "held-out"), key=lambda case: case.digest)
    places = [(case, index) for case in cases for index in range(min(shape[0] for shape in case.shapes.values()))]
    for case, index in (places[at] for at in rng.permutation(len(places))[: max(fewest, _MOST_ROWS_READ)]):
        cut = {name: tensor[index, None] for name, tensor in tensors.load(case.inputs).items()}
        row = resize_sample(specs, cut, one_row)
        if (content := tuple(map(fingerprint, row.values()))) not in seen:
            seen.add(content)
            yield row
    for seed in range(max(fewest, _ROWS_FOR_LABELS) if are_synthetic else fewest - len(seen)):
        yield generate_sample(specs, one_row, seed)


def _faded(rows: list[Tensors], specs: Sequence[TensorSpec], rng: np.random.Generator) -> list[Tensors]:
    """Scales each row by its own factor. If all rows had one maximum, a use of the batch's would go unseen."""
    fading = [s.name for s in specs if s.domain.kind == "any" and (is_floating(s.dtype) or s.dtype == "uint8")]
    return [
        {**row, **{name: (row[name] * strength).astype(row[name].dtype) for name in fading}}
        for row, strength in zip(rows, rng.random(len(rows), np.float32) ** 2, strict=True)
    ]


def _agree(actual: np.ndarray, expected: np.ndarray, most_error: float) -> bool:
    metric, most_error = (DEFAULT_METRIC, most_error) if is_floating(expected.dtype.name) else ("exact", 0)
    try:
        return difference(metric, "", Sample({"": actual}, {"": expected})).error <= most_error
    except Mismatch:
        return False
