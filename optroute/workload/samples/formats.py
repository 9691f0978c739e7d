"""The file formats that hold tensors. Nothing is unpickled, and no message quotes a value."""

from __future__ import annotations

import base64
import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from optroute.errors import InputError
from optroute.files import read_text
from optroute.units import format_size
from optroute.workload.types import MAX_SAMPLE_BYTES

Sample = dict[str, np.ndarray]
_MAX_JSON_BYTES = 2**31
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OSError, OverflowError, MemoryError, RuntimeError),
    *(StopIteration, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error, DecodeError),
)


def read_npz(path: Path) -> Sample:
    with _reading(path, ".npz file", "numpy.savez"), path.open("rb") as file:
        return _archive(file, path)


def read_npy(path: Path) -> np.ndarray:
    with _reading(path, ".npy file", "numpy.save"), path.open("rb") as file:
        return _array(file, path)


def read_tensor_proto(path: Path) -> tuple[str, np.ndarray]:
    """A tensor of an ONNX test-data folder, and its name, which may be empty."""
    with _reading(path, "ONNX tensor", "onnx.save_tensor"):
        tensor = onnx.load_tensor(path, format="protobuf")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"{path} keeps its values in another file. Save it with the values inside.")
        return tensor.name, onnx.numpy_helper.to_array(tensor)


def read_polygraphy(path: Path) -> list[Sample]:
    """What `polygraphy run` writes with `--save-inputs` or `--save-outputs`. Of several runners, the first counts."""
    text = read_text(path, "sample file", _MAX_JSON_BYTES)
    with _reading(path, "Polygraphy JSON file", "`polygraphy run --save-inputs` or `--save-outputs`"):
        document = json.loads(text)
        if isinstance(document, dict):
            document = document["lst"][0][1] if _polygraphy_type(document) == "RunResults" else [document]
        samples = [item["outputs"] if _polygraphy_type(item) == "IterationResult" else item for item in document]
        return [{name: _polygraphy_array(value, path) for name, value in sample.items()} for sample in samples]


def _polygraphy_type(item: dict[str, Any]) -> str | None:
    """Old releases mark a type by a key of its own."""
    old = (key.removeprefix("__polygraphy_encoded_") for key in item if key.startswith("__polygraphy_encoded_"))
    return item.get("polygraphy_class") or next(old, None)


def _polygraphy_array(value: dict[str, Any], path: Path) -> np.ndarray:
    if "values" in value:
        return _polygraphy_array(value["values"], path)
    if _polygraphy_type(value) == "Tensor":
        raise InputError(f"{path} holds pickled PyTorch tensors, which are never loaded. Save NumPy arrays instead.")
    data = base64.b64decode(value["array"], validate=True)
    if data.startswith(b"PK"):  # Old releases wrap each array in an archive.
        return next(iter(_archive(io.BytesIO(data), path).values()))
    return _array(io.BytesIO(data), path)


def _archive(file: IO[bytes], path: Path) -> Sample:
    with zipfile.ZipFile(file) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_SAMPLE_BYTES:
            raise InputError(
                f"{path} unpacks to {format_size(size)}, over the limit of {format_size(MAX_SAMPLE_BYTES)} for one "
                "sample. Split it."
            )
        return {member.removesuffix(".npy"): _array(archive.open(member), path) for member in archive.namelist()}


def _array(file: IO[bytes], path: Path) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. Save plain arrays with numpy.savez."
            ) from None
        raise


@contextmanager
def _reading(path: Path, kind: str, writer: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(
            f"{path} is not a whole {kind}: its {path.stat().st_size:,} bytes are cut off, damaged or of another "
            f"format. Write it again with {writer}."
        ) from None
