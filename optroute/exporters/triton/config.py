"""The parts of `config.pbtxt` that Triton's backends share: tensors, batching and warm-up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from optroute.backends.serving import batch_of
from optroute.backends.tensorrt.profile import Profile
from optroute.errors import InputError
from optroute.exporters.triton.text_format import Message, Symbol, map_field
from optroute.record import ModelInfo, ServedShape
from optroute.study.storage.delivered import DeliveredModel
from optroute.workload.batches import with_rows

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
    """False where the backend may refuse zeros that the model itself takes."""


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
    profiles: dict[int, Profile] = field(default_factory=dict)
    """Those of an engine that are loaded."""
    profile_of_shape: dict[str, int] = field(default_factory=dict)
    """The profile on which the study timed each shape, by its label."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Batching:
    most: int = 0
    """`max_batch_size`. At 0, Triton hands every tensor on as it is."""
    joins: bool = False
    delay: int = 0
    """The microseconds that a request may wait for its batch to fill."""
    notes: list[str] = field(default_factory=list)


def timed_traffic(delivered: DeliveredModel) -> list[ServedShape]:
    """The served shapes at the winner's batch size."""
    batch = batch_of(delivered.winner.route)
    return [each.model_copy(update={"shapes": with_rows(each.shapes, batch)}) for each in delivered.workload.traffic]


def model_config(name: str, serving: Serving, batching: Batching, warms_up: bool) -> Message:
    batches = batching.most > 0
    config: Message = {
        "name": name,
        "backend": serving.backend,
        "max_batch_size": batching.most,
        "input": [_tensor(tensor, batches) for tensor in serving.inputs],
        "output": [_tensor(tensor, batches) for tensor in serving.outputs],
        **serving.settings,
    }
    if batching.joins:
        config["dynamic_batching"] = {"max_queue_delay_microseconds": batching.delay} if batching.delay else {}
    elif batching.most > 1:
        # Triton turns joining on for any engine with a batch size. Preferring one row keeps requests at their shapes.
        config["dynamic_batching"] = {"preferred_batch_size": (1,)}
    if serving.graphs:
        specs = [_graph_spec(served, batches) for served in serving.graphs]
        config["optimization"] = {"cuda": {"graphs": True, "graph_spec": specs}}
    if warms_up:
        config["model_warmup"] = [_warm_up(served, serving.inputs, batches) for served in serving.traffic]
    return config


def tensor_notes(serving: Serving, model: ModelInfo, batches: bool) -> Iterator[str]:
    """Where clients must send or expect other tensors than the model's."""
    tensors, declared = (*serving.inputs, *serving.outputs), {**model.inputs, **model.outputs}
    if retyped := [
        f"{t.name} ({t.dtype}, not {declared[t.name].type})" for t in tensors if t.dtype != declared[t.name].type
    ]:
        yield f"Clients must use the delivered file's types, which differ from the model's: {', '.join(retyped)}."
    if widened := [tensor.name for tensor in tensors if not tensor.dims[batches:]]:
        lack, shape = ("joins no tensors of one axis", "[batch, 1]") if batches else ("has no scalars", "[1]")
        yield f"Triton {lack}, so clients see these with the shape {shape}: {', '.join(widened)}."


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
