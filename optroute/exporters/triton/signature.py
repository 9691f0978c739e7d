"""Whether a model may take the place of the version that is served."""

from __future__ import annotations

from pathlib import Path

from optroute.errors import InputError
from optroute.record import ModelInfo, TensorInfo, read_record


def check_successor(served: Path, model: ModelInfo, is_named: bool) -> None:
    """Many unrelated files are called model.onnx, so a name that the user did not choose shows no kinship."""
    try:
        workload = read_record(served).workload
    except InputError:
        workload = None
    if workload is None:
        if is_named:
            return
        raise InputError(
            f"{served} has no record that optroute can read, so it may be an unrelated model. Give another --name, or "
            f"give --name {served.parent.name} if this is its next version."
        )
    sides = ("input", workload.model.inputs, model.inputs), ("output", workload.model.outputs, model.outputs)
    for side, theirs, ours in sides:
        for name in {**theirs, **ours}:
            if name not in theirs or name not in ours or not _agree(theirs[name], ours[name]):
                raise InputError(
                    f"{served} is another model, whose clients this one would break: the {side} {name!r} is "
                    f"{_in_words(theirs.get(name))} there and {_in_words(ours.get(name))} here. "
                    f"Give another --name, or move {served.parent} out of the repository."
                )


def _agree(one: TensorInfo, other: TensorInfo) -> bool:
    """A size that varies agrees with any other, whatever it is called."""
    if one.dims is None or other.dims is None:
        return one.type == other.type
    sizes = (a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(one.dims, other.dims, strict=False))
    return one.type == other.type and len(one.dims) == len(other.dims) and all(sizes)


def _in_words(tensor: TensorInfo | None) -> str:
    return f"{tensor.type} {'x'.join(map(str, tensor.dims or ()))}".strip() if tensor else "absent"
