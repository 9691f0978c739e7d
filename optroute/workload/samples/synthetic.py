"""Valid inputs for shapes that the user has no sample of."""

from __future__ import annotations

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from optroute.workload.tensors import numpy_type
from optroute.workload.types import Shapes, TensorSpec


def generate_sample(specs: tuple[TensorSpec, ...], shapes: Shapes, seed: int) -> dict[str, np.ndarray]:
    rng, length = np.random.default_rng(seed), _sequence_length(specs, shapes)
    return {
        spec.name: np.asarray(_values(spec, shapes[spec.name], length, rng)).astype(numpy_type(spec.dtype))
        for spec in specs
    }


def resize_sample(
    specs: tuple[TensorSpec, ...], sample: Mapping[str, np.ndarray], shapes: Shapes
) -> dict[str, np.ndarray]:
    """A real sample, cut or repeated along each axis. Its values keep rules that the graph does not show."""
    before = _sequence_length(specs, {name: tensor.shape for name, tensor in sample.items()})
    after, resized = _sequence_length(specs, shapes), {}
    made = generate_sample(specs, shapes, seed=0) if any(not tensor.size for tensor in sample.values()) else {}
    for spec in specs:
        tensor, shape = sample[spec.name], shapes[spec.name]
        if not tensor.size:
            resized[spec.name] = made[spec.name]
            continue
        for axis, size in enumerate(shape):
            tensor = tensor.take(np.arange(size), axis, mode="wrap")
        if spec.domain.kind == "length" and tensor.dtype.kind in "iu":
            tensor = np.asarray(-(-tensor.astype(np.int64) * after // before)).astype(tensor.dtype)
        elif spec.domain.kind == "mask" and tensor.ndim == 2 and tensor.shape != sample[spec.name].shape:
            tensor[~tensor.any(axis=1)] = sample[spec.name].max(initial=0)  # Cutting may leave only the padding.
        resized[spec.name] = tensor
    return resized


def _values(spec: TensorSpec, shape: tuple[int, ...], length: int, rng: np.random.Generator) -> np.ndarray:
    kind, is_float = spec.domain.kind, "float" in spec.dtype
    if kind == "mask":
        return _padding_mask(shape, rng)
    if kind == "index":
        most = spec.domain.rows if is_float or spec.dtype == "bool" else ml_dtypes.iinfo(spec.dtype).max
        return rng.integers(0, min(spec.domain.rows, most), shape)
    if kind == "length" and not is_float:
        return np.full(shape, length)
    if kind in ("one", "reshape") or (kind == "positive" and not is_float):
        ones = np.ones(shape)
        if kind == "reshape":
            ones.reshape(-1)[-1:] = -1
        return ones
    if is_float:
        uniform = rng.random(shape, np.float32)
        return 2 * uniform - 1 if kind == "any" else uniform + 0.5
    return rng.integers(0, 256 if spec.dtype == "uint8" else 2, shape, np.uint8)


def _padding_mask(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Ones, then zeros. At least half of each row is kept, since attention over nothing is undefined."""
    if not shape:
        return np.ones(())
    kept = rng.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))
    return np.arange(shape[-1]) < kept


def _sequence_length(specs: tuple[TensorSpec, ...], shapes: Shapes) -> int:
    """Time is taken to be the first dynamic axis after the batch, or else the first axis after it."""
    axes = [
        (spec.dims is not None and isinstance(spec.dims[axis], int), size)
        for spec in specs
        for axis, size in enumerate(shapes[spec.name])
        if axis and size
    ]
    return min(axes, key=lambda axis: axis[0], default=(False, 1))[1]
