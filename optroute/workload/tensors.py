"""Working copies of named tensors. Any name and any type survives, and nothing is pickled."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np


def numpy_type(name: str) -> np.dtype:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def save(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    header = [(name, tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()]
    with path.open("wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        for tensor in tensors.values():
            file.write(tensor.tobytes())


def load(path: Path) -> dict[str, np.ndarray]:
    tensors = {}
    with path.open("rb") as file:
        for name, dtype, shape in json.loads(file.readline()):
            tensors[name] = np.empty(shape, numpy_type(dtype))
            file.readinto(tensors[name].reshape(-1).view(np.uint8).data)
    return tensors
