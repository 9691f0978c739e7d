"""Named tensors: their types, and working copies in which any name and type survives without pickling."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from optroute.errors import InputError, MachineFault


def numpy_type(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))


def bits(dtype: np.dtype) -> int:
    """What one value takes in an ONNX file or an engine. In an array, it takes at least a byte."""
    width = re.search(r"\d+", dtype.name)
    return int(width[0]) if width else 8


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is one of the types of 8 bits or fewer that NumPy lacks, such as FP8 and INT4."""
    return dtype.itemsize == 1 and dtype.name not in ("int8", "uint8", "bool")


def packed_size(dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * bits(dtype) // 8)


def packed(array: np.ndarray) -> bytes:
    """Its raw bytes, with two 4-bit values in each."""
    from onnx import numpy_helper

    return numpy_helper.from_array(array).raw_data


def unpacked(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if bits(dtype) >= 8:
        return np.frombuffer(bytearray(data), dtype).reshape(shape)
    from onnx import TensorProto, helper, numpy_helper

    return numpy_helper.to_array(
        TensorProto(data_type=helper.np_dtype_to_tensor_dtype(dtype), dims=shape, raw_data=data)
    )


def save(path: Path, tensors: Mapping[str, np.ndarray]) -> str:
    """Gives the hash of what was written."""
    header = [(name, tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()]
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for data in chain([json.dumps(header).encode() + b"\n"], (tensor.tobytes() for tensor in tensors.values())):
            file.write(data)
            digest.update(data)
    return digest.hexdigest()


def load(path: Path) -> dict[str, np.ndarray]:
    tensors = {}
    with reading_copy(path), path.open("rb") as file:
        for name, dtype, shape in json.loads(file.readline()):
            tensor = tensors[name] = np.empty(shape, numpy_type(dtype))
            if file.readinto(tensor.reshape(-1).view(np.uint8).data) != tensor.nbytes:
                raise EOFError
    return tensors


@contextmanager
def reading_copy(path: Path) -> Iterator[None]:
    """A copy that is gone or cut short is the machine's fault, since only optroute writes there."""
    try:
        yield
    except (OSError, EOFError, ValueError) as error:
        problem = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else "is damaged"
        raise MachineFault(
            f"The temporary copy {path} of a sample or reference {problem}. If a program cleans that folder, set "
            "TMPDIR to another."
        ) from error


def as_array(given: Any, what: str) -> np.ndarray:
    """From nested lists, or the tensor of any library."""
    try:
        if hasattr(given, "detach"):  # PyTorch gives NumPy no tensor that has gradients, is on a GPU or is BF16.
            given = (given.float() if "bfloat16" in str(given.dtype) else given).detach().cpu()
        return np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{what} cannot be made an array. Give a dense one, with rows padded to one length.") from None


def converted(array: np.ndarray, dtype: str, name: str) -> np.ndarray:
    """Floats may round to a narrower float. Every other value must come through unchanged."""
    wanted, found = numpy_type(dtype), array.dtype
    if found == wanted:
        return array
    is_exotic = wanted.isbuiltin != 1
    # NumPy saves the types that it lacks, such as BF16, as plain bytes.
    if is_exotic and found.name == f"void{8 * wanted.itemsize}":
        return array.view(wanted)
    held = {"U": "text", "S": "text", "O": "nulls or other values that are not numbers"}.get(found.kind, found.name)
    problem = f"{name!r} holds {held}, and the model wants {dtype}"
    if found.kind not in "biu" and "float" not in found.name and not found.name.startswith(("int", "uint")):
        raise InputError(f"{problem}. Give it as {dtype}.")
    if is_exotic and "float" in dtype and found.kind == "u" and found.itemsize == wanted.itemsize:
        raise InputError(f"{problem}. These could be numbers or bit patterns, so give them as float32.")
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
        if "float" in found.name and "float" in dtype:
            intact = np.isfinite(result) == np.isfinite(array)
            if bits(wanted) < 8:  # These have no infinity, and round what overflows to their largest value.
                intact &= np.abs(result.astype(float) - array.astype(float)) <= 1
        else:
            intact = (result.astype(found) == array) & ((result < 0) == (array < 0))
    if not np.all(intact):
        raise InputError(f"{problem}, which cannot hold all of its values. Give values that fit {dtype}.")
    return result
