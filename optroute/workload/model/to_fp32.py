"""An FP32 copy of a BF16 model, since ONNX Runtime has no BF16 arithmetic on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from optroute.workload.model.weights import load_with_weights

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "output_datatype", "precision")


def float32_copy(path: Path, folder: Path) -> Path:
    """Write the copy in `folder`."""
    model = load_with_weights(path)
    for part, field in _typed_parts(model):
        if getattr(part, field) == TensorProto.BFLOAT16:
            if isinstance(part, TensorProto):
                _widen(part)
            setattr(part, field, TensorProto.FLOAT)
    copy = folder / "float32.onnx"
    # Doubled weights may outgrow the 2 GB that one file holds.
    onnx.save(model, copy, save_as_external_data=True, location=f"{copy.name}.data")
    return copy


def _widen(tensor: TensorProto) -> None:
    """BF16 is the upper half of FP32."""
    halves = np.frombuffer(tensor.raw_data, "<u2") if tensor.raw_data else np.array(tensor.int32_data)
    tensor.ClearField("int32_data")
    tensor.raw_data = (halves.astype("<u4") << 16).tobytes()


def _typed_parts(message: Any) -> Iterator[tuple[Any, str]]:
    """Every message that names an element type, with the field that does, in subgraphs and functions too."""
    if isinstance(message, TensorProto):
        yield message, "data_type"
    elif isinstance(message, onnx.TypeProto.Tensor):
        yield message, "elem_type"
    elif isinstance(message, onnx.AttributeProto) and message.name in _TYPE_ATTRIBUTES:
        yield message, "i"
    else:
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _typed_parts(part)
