"""What a worker needs to know of a model and its traffic. It holds paths and shapes, never a tensor's values."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Shapes = dict[str, tuple[int, ...]]
Role = Literal["search", "held-out", "range"]
"""`search` cases are checked on every trial, and the others on finalists only. Copies of a sample share its role.

A `range` case is made up for a shape that no sample has.
"""
MAX_SAMPLE_BYTES = 8 * 2**30
MOST_SAMPLES = 100_000


@dataclass(frozen=True)
class Domain:
    """The values that an input may hold, as far as the graph tells."""

    kind: Literal["any", "index", "mask", "length", "positive", "one", "reshape"] = "any"
    rows: int = 0
    """Of the table that an `index` looks up."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    dims: tuple[int | str, ...] | None
    """A name, or an empty string, stands for a dynamic dimension. None where even the rank is unknown."""
    domain: Domain = Domain()
    is_confirmed: bool = True
    """False for an output whose declared shape may be stale, because it does not follow from the operators."""

    @property
    def is_dynamic(self) -> bool:
        return self.dims is None or any(isinstance(dim, str) for dim in self.dims)

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.dims is None:
            return True
        return len(shape) == len(self.dims) and all(
            isinstance(dim, str) or dim == size for dim, size in zip(self.dims, shape, strict=True)
        )


@dataclass(frozen=True)
class Model:
    path: Path
    weights: tuple[Path, ...]
    """External weight files."""
    sha256: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    operators: frozenset[str]
    foreign_operators: frozenset[str] = frozenset()
    """Those that neither ONNX nor ONNX Runtime defines: a plugin's, as a rule."""
    bfloat16: bool = False
    """Whether it takes, gives or computes in BF16."""
    quantised: frozenset[str] = frozenset()
    """The precisions that its Q/DQ nodes give scales for: `fp8`, and `int8` for any other."""
    branches_on_data: bool = False
    """Whether its inputs' values decide which operators run."""
    sized_by_data: frozenset[str] = frozenset()
    """The outputs whose size its inputs' values may decide."""
    runtime_operators: frozenset[str] = frozenset()
    """Those that ONNX Runtime runs and that TensorRT is known to have only from plugins."""
    listed_weights: frozenset[str] = frozenset()
    """Initialisers that the file lists as inputs too. They count as weights."""
    stale: tuple[str, ...] = ()
    """The tensors whose declared shape or type is not the one that the operators give."""
    original: Model | None = None
    """The user's own, where this is a corrected copy."""

    @property
    def is_cnn(self) -> bool:
        """Whether it has convolutions and no attention."""
        return "Conv" in self.operators and not {"MatMul", "Softmax"} <= self.operators


@dataclass(frozen=True)
class Case:
    """The private working copies of one sample and its reference outputs, as `tensors.save` writes them."""

    inputs: Path
    reference: Path
    shapes: Shapes
    role: Role
    digest: str
    """Of the inputs. It tells copies, and gives an order that does not depend on the user's."""
    has_reference: bool = True
    """False for a `range` case whose reference cannot be computed. It is only run."""
    is_pooled: bool = True
    """False where the accuracy check needs its reference for no other sample."""
    labels: Path | None = None
    """The private copy of its rows' labels, which `load_labels` reads. A `range` case has none."""
    uncounted: frozenset[int] = frozenset()
    """The rows that a score leaves out, since an earlier row is the same or they have no label."""

    @property
    def rows(self) -> int:
        """The size of the first axis of the first input that has one."""
        return next((shape[0] for shape in self.shapes.values() if shape), 1)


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
    """For the record: `inputs`, `references` and `labels` as lists of {path, sha256}, and `synthetic`.

    For a loader or a Python object, the hash is of what it gave.
    """
    notes: tuple[str, ...] = ()
    """Warnings, which the record keeps."""
    summary: tuple[str, ...] = ()
    """How the user's files were read."""

    @property
    def models(self) -> list[Model]:
        return [self.model, *self.variants.values()]

    def distinct(self, *roles: Role) -> list[Case]:
        """The cases of these roles, with one for all the copies of a sample."""
        return list({case.digest: case for case in self.cases if case.role in roles}.values())
