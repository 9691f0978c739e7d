"""What a rule is given, and what it answers."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

Tensors = Mapping[str, np.ndarray]


class Sample(NamedTuple):
    outputs: Tensors
    reference: Tensors
    inputs: Tensors = MappingProxyType({})
    peers: Mapping[str, Sequence[np.ndarray]] = MappingProxyType({})
    """Other samples' references of the same shape, for each small output. The gate fills them in."""
    role: str = ""
    """Its case's role, which decides whether a score counts it."""
    labels: Any = None
    uncounted: frozenset[int] = frozenset()

    def for_a_score(self) -> Sample | None:
        """Without its uncounted rows, or None if it has no others."""
        if not self.uncounted:
            return self
        rows = len(next(tensor for tensor in self.inputs.values() if tensor.ndim))
        if not (kept := [row for row in range(rows) if row not in self.uncounted]):
            return None
        outputs, reference, inputs = (
            {name: tensor[kept] if tensor.shape[:1] == (rows,) else tensor for name, tensor in side.items()}
            for side in (self.outputs, self.reference, self.inputs)
        )
        labels = [label for row, label in enumerate(self.labels) if row not in self.uncounted]
        return Sample(outputs, reference, inputs, labels=labels)


class Difference(NamedTuple):
    error: float
    """0 is perfect, and lower is better."""
    place: str | None = None
    """Where the error was worst, as an index such as `[:, 4:84, :]`."""
    extent: float = 1.0
    """The share of such parts that are about as bad. The lower it is, the more the part tells."""


class Mismatch(Exception):
    """An output cannot be right, whatever the threshold. The message holds none of its values."""


def fingerprint(tensor: np.ndarray) -> bytes:
    return hashlib.sha256(repr(tensor.shape).encode() + tensor.tobytes()).digest()


def index_text(places: Mapping[int, object], dimensions: int) -> str:
    """The text with which NumPy would index these places, given by axis."""
    return f"[{', '.join(str(places.get(axis, ':')) for axis in range(dimensions))}]"
