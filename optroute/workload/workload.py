"""What a worker needs to know of a model and its traffic. It holds paths and shapes, never a tensor's values."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Shapes = dict[str, tuple[int, ...]]
Role = Literal["search", "held-out", "range"]
"""`search` cases are checked on every trial, and the others on finalists only."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    dims: tuple[int | str, ...] | None
    """A name, or an empty string, stands for a dynamic dimension. None where even the rank is unknown."""


@dataclass(frozen=True)
class Model:
    path: Path
    weights: tuple[Path, ...]
    """External weight files."""
    sha256: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    operators: frozenset[str]


@dataclass(frozen=True)
class Case:
    """The private working copies of one sample and its reference outputs, as `tensors.save` writes them."""

    inputs: Path
    reference: Path
    shapes: Shapes
    role: Role


@dataclass(frozen=True)
class Served:
    """One shape of the traffic. The weights of a workload add up to 1."""

    label: str
    shapes: Shapes
    weight: float
    inputs: Path


@dataclass(frozen=True)
class Workload:
    model: Model
    cases: tuple[Case, ...]
    traffic: tuple[Served, ...]
    """The heaviest shape first."""
    smallest: Shapes
    largest: Shapes
    variants: dict[str, Model] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    """For the record: `inputs` and `references` as lists of {path, sha256}, and `synthetic`."""
    notes: tuple[str, ...] = ()
