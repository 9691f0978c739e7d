"""What a rule is given, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

Tensors = Mapping[str, np.ndarray]


class Sample(NamedTuple):
    outputs: Tensors
    reference: Tensors
    inputs: Tensors = MappingProxyType({})


class Difference(NamedTuple):
    error: float
    """0 is perfect, and lower is better."""
    part: str | None = None
    """Where the error was worst, as an index such as `[:, 4:84, :]`."""


class Mismatch(Exception):
    """An output cannot be right, whatever the threshold. The message holds none of its values."""
