"""The values of the knobs."""

from __future__ import annotations

FP32 = "fp32"
HALVES = ("fp16", "bf16")
INT8_SCALINGS = ("int8", "int8-row", "int8-static")
"""On ONNX Runtime a layer's input is scaled as a whole at run time, row by row at run time, or as calibrated."""
SAVING = {FP32: 0.0, "bf16": 0.48, "fp16": 0.5, "int8-row": 0.65, "int8": 0.75, "int8-static": 0.76}
"""The share of a part's time that each is expected to save. It only ranks plans: their time is measured."""
LARGEST_FP16 = 65504.0
WEIGHTED = ("conv", "linear")
"""The kinds of part that can be INT8."""


def is_int8(precision: str) -> bool:
    return precision in INT8_SCALINGS


def bits(precision: str) -> int:
    return 8 if is_int8(precision) else 16 if precision in HALVES else 32
