"""Samples from the user's files, or generated where there are none."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload.tensors import numpy_type
from optroute.workload.workload import Shapes, TensorSpec


def read_sample(path: Path, specs: tuple[TensorSpec, ...]) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            sample = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as an .npz file. Save it with numpy.savez.") from error
    names = [spec.name for spec in specs]
    if unknown := [name for name in sample if name not in names]:
        raise InputError(f"{path} holds {unknown[0]!r}, which the model lacks. {suggestion(unknown[0], names)}")
    if missing := [name for name in names if name not in sample]:
        raise InputError(f"{path} lacks the tensor {missing[0]!r}. Add it.")
    return {spec.name: sample[spec.name].astype(numpy_type(spec.dtype), casting="same_kind") for spec in specs}


def generate_sample(specs: tuple[TensorSpec, ...], shapes: Shapes, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {
        spec.name: np.asarray(
            rng.uniform(-1, 1, shapes[spec.name]) if "float" in spec.dtype else rng.integers(0, 2, shapes[spec.name])
        ).astype(numpy_type(spec.dtype))
        for spec in specs
    }
