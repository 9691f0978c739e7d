"""The precisions that a user can name, as one table."""

from __future__ import annotations

from typing import NamedTuple


class NumberFormat(NamedTuple):
    bits: int
    numpy: str
    tensorrt: str
    """The name in TensorRT's `DataType`. The `BuilderFlag` is the precision's own name in capitals."""
    least_capability: tuple[int, int]
    """The compute capability of the first GPUs that have this arithmetic."""
    mixed_on: tuple[str, ...] = ()
    """The backends on which `--mixed-precision` can lower a part to it."""


FP32, INT8 = "fp32", "int8"
PRECISIONS = {
    FP32: NumberFormat(32, "float32", "FLOAT", (0, 0)),
    "fp16": NumberFormat(16, "float16", "HALF", (5, 3), ("tensorrt",)),
    "bf16": NumberFormat(16, "bfloat16", "BF16", (8, 0), ("tensorrt",)),
    INT8: NumberFormat(8, "int8", "INT8", (6, 1), ("tensorrt", "onnxruntime")),
    "fp8": NumberFormat(8, "float8_e4m3fn", "FP8", (8, 9)),
}
HALVES = tuple(name for name, each in PRECISIONS.items() if each.bits == 16)
QUANTISED = tuple(name for name, each in PRECISIONS.items() if each.bits < 16)
"""The precisions that need scales, which a model holds as Q/DQ nodes."""
MIXABLE = tuple(name for name, each in PRECISIONS.items() if each.mixed_on)
INT8_SCALINGS = (INT8, "int8-row", "int8-static")
"""On ONNX Runtime a layer's input is scaled as a whole at run time, row by row at run time, or as calibrated."""


def is_int8(precision: str) -> bool:
    return precision in INT8_SCALINGS


def bits(precision: str) -> int:
    return PRECISIONS[INT8 if is_int8(precision) else precision].bits
