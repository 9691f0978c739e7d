"""Whether a model gets a batch size, with which Triton joins requests and cuts outputs along the first axis."""

from __future__ import annotations

import math

from optroute.backends.serving import batch_of
from optroute.errors import InputError
from optroute.exporters.checks import ServingChecks
from optroute.exporters.triton.config import DYNAMIC, Batching, Serving
from optroute.record import MeasuredRoute
from optroute.text import counted


def tuned_batching(winner: MeasuredRoute) -> Batching | None:
    """That of a study with --batches, which has shown that rows can be joined, and has checked them so."""
    if (batch := batch_of(winner.route)) is None:
        return None
    heaviest, *others = winner.timing.shapes
    notes = [f"Triton refuses a request of more than {counted(batch, 'row')}, the delivered batch size."]
    if others and batch > 1:
        notes.append(
            f"The queue delay is that of {heaviest.label}. Triton ends a batch at a request of another shape, so pad "
            "requests to one shape, or expect smaller batches than were timed."
        )
    return Batching(batch, batch > 1, math.ceil(1000 * heaviest.fill_ms), notes)


def safe_batching(serving: Serving, checks: ServingChecks, dynamic_batching: bool) -> Batching:
    """The ONNX Runtime backend leaves a size of 0 alone, since it completes no configuration that lists its tensors."""
    largest = max((shape[0] for shape in serving.largest.values() if shape), default=0)
    if dynamic_batching:
        if obstacle := _obstacle_to_joining(serving, largest) or checks.obstacle_to_batching():
            raise InputError(f"Triton cannot join requests to this model, so leave out --dynamic-batching. {obstacle}")
        note = (
            f"Triton joins requests up to a batch of {largest}, the largest that was tuned, and refuses a larger one. "
            "Joined requests can have shapes that the study did not time, so measure the latency in the server."
        )
        return Batching(largest, joins=True, notes=[note])
    if not serving.graphs and len(serving.profiles) < 2:  # Only these need a batch size to run as they were timed.
        return Batching()
    if not (obstacle := _obstacle_to_keeping_shapes(serving, checks)):
        return Batching(largest)
    loss = "Triton up to release 26.07 launches no CUDA graph" if serving.graphs else "Triton may choose other profiles"
    return Batching(notes=[f"The engine gets no batch size, so {loss}, and it may be slower than timed. {obstacle}"])


def _obstacle_to_joining(serving: Serving, largest: int) -> str | None:
    if fixed := [tensor.name for tensor in serving.inputs if tensor.dims[:1] != (DYNAMIC,)]:
        return f"The first axis of {fixed[0]!r} is fixed, by the model or by the tuned shapes."
    return "The largest tuned batch is 1. To raise that, tune with --max-shapes." if largest == 1 else None


def _obstacle_to_keeping_shapes(serving: Serving, checks: ServingChecks) -> str | None:
    tensors = (*serving.inputs, *serving.outputs)
    if flat := [tensor.name for tensor in tensors if len(tensor.dims) < 2]:
        return f"With a batch size, Triton would give {flat[0]!r} a second axis. To avoid that, add one in the model."
    # An engine for one row has nothing that Triton could join or cut.
    return None if all(tensor.dims[0] == 1 for tensor in tensors) else checks.obstacle_to_batching()
