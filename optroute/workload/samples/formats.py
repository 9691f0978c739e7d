"""The file formats that hold tensors. Nothing is unpickled, and no message quotes a value."""

from __future__ import annotations

import base64
import io
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from optroute.errors import InputError
from optroute.files import read_text
from optroute.units import format_size
from optroute.workload.samples import perf_analyzer
from optroute.workload.types import MAX_SAMPLE_BYTES, MOST_SAMPLES
from optroute.workload.user_files import checked_size, raise_if_out_of_memory

Sample = dict[str, np.ndarray]
WHOLE_SAMPLES = (".npz", ".json")
SUFFIXES = (*WHOLE_SAMPLES, ".npy", ".pb", ".bin", ".raw", ".dat")
_MAX_JSON_BYTES = 2**31
_JSON_FORM = 'Write it like [{"x": [[1, 2], [3, 4]]}, ...], or give what `polygraphy run --save-inputs` writes.'
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OSError, OverflowError, RuntimeError),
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


def names_in_archive(path: Path) -> list[str] | None:
    """None for a damaged file."""
    with suppress(*_DAMAGE):
        checked_size(path, "sample file")
        with zipfile.ZipFile(path) as archive:
            return [member.removesuffix(".npy") for member in archive.namelist()]
    return None


def shape_in(path: Path) -> tuple[int, ...] | None:
    """Of a file that holds one tensor. None for raw bytes."""
    checked_size(path, "sample file", MAX_SAMPLE_BYTES, "Split it.")
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with _reading(path, ".npy file", "numpy.save"):
            return np.load(path, mmap_mode="r", allow_pickle=False).shape
    if suffix == ".npz":
        return next(iter(read_npz(path).values())).shape
    return read_tensor_proto(path)[1].shape if suffix == ".pb" else None


def unnamed_arrays(names: Iterable[str]) -> list[str]:
    """Those that `numpy.savez` has numbered, for want of a name."""
    return [name for name in names if re.fullmatch(r"arr_\d+", name)]


def read_json(path: Path, wants_outputs: bool) -> list[dict[str, np.ndarray | perf_analyzer.Flat]]:
    """Nested lists by name, or what Polygraphy, trtexec's `--exportOutput` or Triton's perf_analyzer has."""
    text = read_text(path, "sample file", _MAX_JSON_BYTES)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise InputError(f"{path} is empty. {_JSON_FORM}") from None
        raise InputError(
            f"{path} is not valid JSON: at line {error.lineno}, column {error.colno}, {error.msg.lower()}. It must be "
            "one whole list or object, with no text around it, no comments, and no comma before a closing bracket."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} nests too deeply, or has too long a number, to be samples. {_JSON_FORM}") from None
    try:
        requests = perf_analyzer.requests_in(document, wants_outputs)
        if len(samples := _json_samples(document) if requests is None else requests) > MOST_SAMPLES:
            raise InputError(f"{path} holds {len(samples):,} samples, over the limit of {MOST_SAMPLES:,}. Give fewer.")
        read = partial(_json_array, path=path) if requests is None else partial(perf_analyzer.tensor_of, path=path)
        return [{name: read(value) for name, value in each.items()} for each in samples]
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{path} is JSON, but not of arrays whose rows have equal lengths. {_JSON_FORM}") from None


def _json_samples(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, dict):
        if _polygraphy_type(document) == "RunResults":  # Of several runners, the first counts.
            return _json_samples(document["lst"][0][1])
        return [document]
    if document and not isinstance(document[0], dict):
        return [{"arr_0": document}]
    if document and all(item.keys() == {"name", "dimensions", "values"} for item in document):  # From trtexec.
        shaped = ({"content": i["values"], "shape": re.findall(r"\d+", i["dimensions"])} for i in document)
        return [dict(zip((item["name"] for item in document), shaped, strict=True))]
    return [item["outputs"] if _polygraphy_type(item) == "IterationResult" else item for item in document]


def _json_array(value: Any, path: Path) -> np.ndarray:
    if not isinstance(value, dict):
        return np.array(value)
    if "content" in value:
        return np.array(value["content"]).reshape([int(size) for size in value["shape"]])
    return _polygraphy_array(value, path)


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
    except MemoryError as error:
        # NumPy tells which array it could not make. One that is larger than the file comes of a damaged header.
        shape, dtype = getattr(error, "shape", (0,)), getattr(error, "dtype", np.dtype(np.uint8))
        if math.prod(shape) * dtype.itemsize > file.seek(0, io.SEEK_END):
            raise EOFError from None
        raise
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. Save plain arrays with numpy.savez."
            ) from None
        if "descr is not a valid" in str(error):
            raise InputError(f"{path} has a type that NumPy cannot read back. Save the values as float32.") from None
        raise


@contextmanager
def _reading(path: Path, kind: str, writer: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise_if_out_of_memory(error)
        raise InputError(
            f"{path} is not a whole {kind}: its {path.stat().st_size:,} bytes are cut off, damaged or of another "
            f"format. Write it again with {writer}."
        ) from None
