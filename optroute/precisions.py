"""The values of the knobs."""

from __future__ import annotations

FP32 = "fp32"
HALVES = ("fp16", "bf16")
INT8_SCALINGS = ("int8", "int8-row", "int8-static")
"""On ONNX Runtime a layer's input is scaled as a whole at run time, row by row at run time, or as calibrated."""


def is_int8(precision: str) -> bool:
    return precision in INT8_SCALINGS


def bits(precision: str) -> int:
    return 8 if is_int8(precision) else 16 if precision in HALVES else 32
