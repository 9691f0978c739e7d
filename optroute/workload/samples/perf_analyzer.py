"""The JSON of Triton's perf_analyzer, whose tensors are flat, and lack their batch axis if the model batches."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optroute.errors import InputError
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.shapes.resolve import format_shape
from optroute.workload.types import MAX_SAMPLE_BYTES, TensorSpec

_Dims = tuple[int | str, ...]


@dataclass(frozen=True)
class Flat:
    content: np.ndarray | bytes
    """Bytes are of the model's type."""
    shape: tuple[int, ...] | None = None

    def shaped(self, spec: TensorSpec, likely: Sequence[_Dims], may_be_row: bool) -> np.ndarray:
        """Without a shape of its own, it has the `likely` one of its size, or is a row of one, or has the model's."""
        values = self._values(spec)
        if self.shape is not None:
            if math.prod(self.shape) != values.size:
                raise InputError(
                    f"{spec.name!r} has {counted(values.size, 'value')} of {spec.dtype}, and its shape "
                    f"{format_shape(self.shape)} takes {math.prod(self.shape):,}. Correct one of them."
                )
            lacks_batch = not spec.fits(self.shape) and spec.fits((1, *self.shape))
            return values.reshape((1, *self.shape) if lacks_batch else self.shape)
        declared = ("",) if spec.dims is None else spec.dims
        rows = [[(1, *dims[1:]) for dims in each] for each in (likely, [declared])] if likely and may_be_row else []
        for choices in (likely, *rows, [declared]):
            shapes = {shape for dims in choices if (shape := _holding(values.size, dims)) is not None}
            if shapes := set(filter(spec.fits, shapes)):
                break
        if len(shapes) != 1:
            wanted = " or ".join(dict.fromkeys(map(format_shape, sorted(shapes) or likely or [declared])))
            raise InputError(
                f"{spec.name!r} has {counted(values.size, 'value')} of {spec.dtype} and no shape, where {wanted} is "
                'expected. Check the values, and write {"content": [...], "shape": [...]} or give --shapes.'
            )
        return values.reshape(shapes.pop())

    def _values(self, spec: TensorSpec) -> np.ndarray:
        if not isinstance(self.content, bytes):
            return self.content
        dtype = tensors.numpy_type(spec.dtype)
        count, spare = divmod(8 * len(self.content), tensors.bits(dtype))
        if spare:
            raise InputError(
                f"{spec.name!r} has {counted(len(self.content), 'byte')}, which is no whole number of {spec.dtype} "
                "values. Encode it in the model's type."
            )
        return tensors.unpacked(self.content, dtype, (count,))


def requests_in(document: Any, wants_outputs: bool) -> list[dict[str, Any]] | None:
    """None for JSON of another kind. A sequence model's streams come one after another."""
    if not isinstance(document, dict):
        return None
    streams = document.get("validation_data" if wants_outputs and "validation_data" in document else "data")
    if not isinstance(streams, list):
        return None
    steps = [step for stream in streams for step in (stream if isinstance(stream, list) and stream else [stream])]
    return steps if all(isinstance(step, dict) for step in steps) else None


def tensor_of(value: Any, path: Path) -> np.ndarray | Flat:
    shape = value.get("shape") if isinstance(value, dict) else None
    content = value.get("content", value) if isinstance(value, dict) else value
    if shape is not None and not (isinstance(shape, list) and all(map(_is_size, shape))):
        raise InputError(f"{path} has a shape that is not a list of whole numbers. Write it like [3, 224, 224].")
    shape = None if shape is None else tuple(shape)
    if not isinstance(content, dict):
        array = np.array(content)
        return array if shape is None and array.ndim != 1 else Flat(array, shape)
    try:
        return Flat(base64.b64decode("".join(content["b64"].split()), validate=True), shape)
    except (KeyError, AttributeError, ValueError):
        raise InputError(
            f'{path} has a tensor with neither a list as its "content" nor Base64 text as its "b64". Give it one.'
        ) from None


def _is_size(size: Any) -> bool:
    return isinstance(size, int) and 0 <= size <= MAX_SAMPLE_BYTES


def _holding(count: int, dims: _Dims) -> tuple[int, ...] | None:
    """The count settles one unknown dimension."""
    fixed = [dim for dim in dims if isinstance(dim, int)]
    shape = tuple(dim if isinstance(dim, int) else count // max(math.prod(fixed), 1) for dim in dims)
    return shape if len(dims) - len(fixed) <= 1 and math.prod(shape) == count else None
