"""The parts of `config.pbtxt` that Triton's backends share: tensors, batching and warm-up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from optroute.errors import InputError
from optroute.exporters.triton.text_format import Message, Symbol, map_field
from optroute.record import ServedShape, WorkloadInfo

DYNAMIC = -1
_WARM_UP_RUNS = 3
_TYPES = {
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
}


@dataclass(frozen=True)
class Tensor:
    """As the delivered file has it, which may differ from the model."""

    name: str
    dtype: str
    dims: tuple[int, ...]
    is_shape_tensor: bool = False
    takes_zeros: bool = True


@dataclass(frozen=True)
class Serving:
    """How one of Triton's backends runs the delivered file."""

    backend: str
    file_name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    traffic: list[ServedShape]
    """The timed shapes that it accepts."""
    largest: dict[str, tuple[int, ...]]
    settings: Message
    """The backend's own part of the configuration."""
    graphs: list[ServedShape] = field(default_factory=list)
    """The shapes that were timed as CUDA graphs."""
    batches_unasked: bool = False
    """Whether Triton may choose a batch size of its own for a model that could batch and is given none."""
    notes: list[str] = field(default_factory=list)


def model_config(
    name: str, serving: Serving, workload: WorkloadInfo, dynamic_batching: bool
) -> tuple[Message, list[str]]:
    """The configuration, and notes for the user. Clients send the same shapes with and without a batch size."""
    obstacle = _obstacle_to_batching(serving, workload)
    if dynamic_batching and obstacle:
        raise InputError(f"Triton cannot join requests to this model: {obstacle}. Leave out --dynamic-batching.")
    batches = not obstacle and (dynamic_batching or serving.batches_unasked)
    most = serving.largest[serving.inputs[0].name][0] if batches else 0
    if dynamic_batching and most == 1:
        raise InputError("The largest tuned batch is 1, so no requests can be joined. Tune with a larger --max-shapes.")
    config: Message = {
        "name": name,
        "backend": serving.backend,
        "max_batch_size": most,
        "input": [_tensor(tensor, batches) for tensor in serving.inputs],
        "output": [_tensor(tensor, batches) for tensor in serving.outputs],
        **({"dynamic_batching": {}} if dynamic_batching else {}),
        **serving.settings,
    }
    if serving.graphs:
        specs = [_graph_spec(served, batches) for served in serving.graphs]
        config["optimization"] = {"cuda": {"graphs": True, "graph_spec": specs}}
    if all(tensor.takes_zeros for tensor in serving.inputs):
        config["model_warmup"] = [_warm_up(served, serving.inputs, batches) for served in serving.traffic]
    return config, [*serving.notes, *_notes(serving, workload, most, dynamic_batching)]


def _obstacle_to_batching(serving: Serving, workload: WorkloadInfo) -> str | None:
    """Triton joins requests along the first axis and cuts the outputs along it, so all must share that one alone."""
    declared = {**workload.model.inputs, **workload.model.outputs}
    if not serving.inputs:
        return "it has no inputs"
    first = serving.inputs[0].name
    batch = (declared[first].dims or ("",))[0]
    for tensor in (*serving.inputs, *serving.outputs):
        dims = declared[tensor.name].dims or ()
        if tensor.is_shape_tensor or tensor.dims[:1] != (DYNAMIC,):
            return f"the first axis of {tensor.name!r} is fixed, by the model or by the tuned shapes"
        if not batch or dims[:1] != (batch,):
            return f"the model does not give the first axes of {first!r} and {tensor.name!r} one name, such as batch"
        if batch in dims[1:]:
            return f"{tensor.name!r} has the batch's size on a second axis"
    return None


def _notes(serving: Serving, workload: WorkloadInfo, most: int, dynamic_batching: bool) -> Iterator[str]:
    tensors, declared = (*serving.inputs, *serving.outputs), {**workload.model.inputs, **workload.model.outputs}
    if retyped := [
        f"{t.name} ({t.dtype}, not {declared[t.name].type})" for t in tensors if t.dtype != declared[t.name].type
    ]:
        yield f"Clients must use the delivered file's types, which differ from the model's: {', '.join(retyped)}."
    if scalars := [tensor.name for tensor in tensors if not tensor.dims]:
        yield f"Triton has no scalars, so clients see these with the shape [1]: {', '.join(scalars)}."
    if picky := [tensor.name for tensor in serving.inputs if not tensor.takes_zeros]:
        yield (
            f"There is no warm-up, because Triton's is made of zeros, which {picky[0]!r} may not accept. "
            "Send a real request of each shape before the traffic."
        )
    if dynamic_batching:
        yield "Joined requests can have shapes that the study did not time. Measure the latency in the server."
    elif most:
        yield f"Triton refuses a batch over {most}, the largest that was tuned. To raise that, tune with --max-shapes."
    elif serving.batches_unasked and all(tensor.dims[:1] == (DYNAMIC,) for tensor in tensors):
        yield (
            "Triton could take the first axis for a batch, which the model does not say it is. "
            "Start the server with --disable-auto-complete-config."
        )


def _data_type(tensor: Tensor) -> Symbol:
    if tensor.dtype not in _TYPES:
        raise InputError(
            f"Triton has no type for {tensor.name!r}, which is {tensor.dtype}. "
            "Add a Cast to the model so that it takes and gives a wider type, and tune that."
        )
    return Symbol(f"TYPE_{_TYPES[tensor.dtype]}")


def _tensor(tensor: Tensor, batches: bool) -> Message:
    """Triton takes no empty `dims`."""
    dims = tensor.dims[batches:]
    return {
        "name": tensor.name,
        "data_type": _data_type(tensor),
        "dims": dims or (1,),
        **({"reshape": {}} if batches and not dims else {}),
        **({"is_shape_tensor": True} if tensor.is_shape_tensor else {}),
    }


def _batch_size(served: ServedShape) -> int:
    return next(iter(served.shapes.values()))[0]


def _graph_spec(served: ServedShape, batches: bool) -> Message:
    shapes = {name: {"dim": shape[batches:]} for name, shape in served.shapes.items()}
    return {"batch_size": _batch_size(served) if batches else 0, "input": map_field(shapes)}


def _warm_up(served: ServedShape, inputs: list[Tensor], batches: bool) -> Message:
    """Zeros, since the samples may be private, and Triton's random bytes are no valid indices."""
    data = {
        t.name: {"data_type": _data_type(t), "dims": served.shapes[t.name][batches:] or (1,), "zero_data": True}
        for t in inputs
    }
    batch_size = _batch_size(served) if batches else 1
    return {"name": served.label, "batch_size": batch_size, "inputs": map_field(data), "count": _WARM_UP_RUNS}
