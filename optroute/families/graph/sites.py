"""The places in a graph that can be written another way. Tensors go by name, and nothing here imports ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

ORIGINAL, PLAIN, OPSET_23, MULTI_HEAD = "original", "plain", "opset23", "multi-head"
ABSORBING = -1e38
"""A fill so low that adding it to a score gives the fill itself."""
_FLOAT, _DOUBLE = 1, 11
"""ONNX's numbers for these types."""

Dims = tuple[int | str | None, ...]
"""A dynamic size is an expression in the sizes of the inputs, or None where it is unknown."""

Choice = tuple[float, float]
"""What a mask adds to the scores where its condition is true, and where it is false."""
MaskedRows = Literal["none", "zeros", "uniform", "unknown"]
"""What a layer makes of a row whose keys are all masked. `none` means that the graph proves there is no such row.

Minus infinity and a guard give `zeros`. A fill so low that it swallows the scores gives `uniform` weights.
"""


@dataclass(frozen=True)
class Mask:
    """What is added to the scores: a tensor, or one of two numbers by a condition."""

    tensor: str
    choice: Choice | None = None
    """It is set if `tensor` is a condition."""


@dataclass(frozen=True)
class Attention:
    """One layer that computes `softmax(scale * queries @ keys + mask) @ values`, so its keys are transposed."""

    output: str
    queries: str
    keys: str
    values: str
    weights: str
    """The softmax's output. The plain form keeps this name, by which INT8 finds its range."""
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
    masked_rows: MaskedRows = "none"
    masks_by_key: bool = False
    """Whether all queries have the same mask, as they do where it only hides padding."""

    @property
    def is_fp32(self) -> bool:
        return self.element_type == _FLOAT

    @property
    def needs_guard(self) -> bool:
        return self.has_guard and self.masked_rows != "none"

    def takes(self, form: str) -> bool:
        """Whether the layer can be written in that form, and is not already."""
        if form == PLAIN:
            return self.scales_first or self.adds_zeros or self.has_guard
        if form == MULTI_HEAD:
            return self.heads is not None and self.is_fp32
        # Runtimes differ in what this operator makes of a wholly masked row, so it must never meet one.
        return self.heads is not None and self.masked_rows != "unknown" and self.element_type != _DOUBLE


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
