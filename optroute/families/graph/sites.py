"""The places in a graph that can be written another way. Tensors go by name, and nothing here imports ONNX."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

ORIGINAL, PLAIN, OPSET_23, MULTI_HEAD = "original", "plain", "opset23", "multi-head"
_FLOAT = 1
"""ONNX's number for FP32."""

Dims = tuple[int | str | None, ...]
"""A dynamic size is an expression in the sizes of the inputs, or None where it is unknown."""


@dataclass(frozen=True)
class Mask:
    """What is added to the scores: a tensor, or one of two numbers by a condition."""

    tensor: str
    choice: tuple[float, float] | None = None
    """If `tensor` is a condition, the numbers for where it is true and where it is false."""


@dataclass(frozen=True)
class Attention:
    """One layer that computes `softmax(scale * queries @ keys + mask) @ values`, so its keys are transposed."""

    output: str
    queries: str
    keys: str
    values: str
    scale: float
    mask: Mask | None
    element_type: int
    rank: int
    heads: int | None = None
    """Set where a fused operator can take it: all three are [batch, heads, ...], with heads of one size."""
    scales_first: bool = False
    """Whether the original scales the queries or the keys before their product."""
    adds_zeros: bool = False
    """Whether the original adds a mask that is always zero. `mask` is then None."""
    has_guard: bool = False
    """Whether the original turns the NaN of a wholly masked row into zeros."""
    keeps_a_key: bool = True
    """Whether the graph proves that no row is wholly masked."""
    masks_by_key: bool = False
    """Whether all queries have the same mask, as they do where it only hides padding."""

    @property
    def is_fp32(self) -> bool:
        return self.element_type == _FLOAT

    @property
    def needs_guard(self) -> bool:
        return self.has_guard and not self.keeps_a_key

    def takes(self, form: str) -> bool:
        """Whether the layer can be written in that form, and is not already."""
        if form == PLAIN:
            return self.scales_first or self.adds_zeros or self.has_guard
        if form == MULTI_HEAD:
            return self.heads is not None and self.is_fp32
        # Runtimes differ in what this operator makes of a wholly masked row, so it must never meet one.
        is_flagged = self.has_guard and self.mask is not None and {*(self.mask.choice or ())} == {0, -math.inf}
        return self.heads is not None and (self.keeps_a_key or is_flagged)


@dataclass(frozen=True)
class Readout:
    """A model's head reads only the first or the last token, so the layers before it need not compute the others."""

    index: int
    cuts: Mapping[str, Mapping[int, int]]
    """For each node that then computes one token, the positions of the inputs to cut, with the axis of their tokens."""


@dataclass(frozen=True)
class Sites:
    attention: tuple[Attention, ...] = ()
    readouts: tuple[Readout, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.attention or self.readouts)
