"""Weights that lie in files beside the model, or behind the links of a model hub's cache."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import onnx

from optroute.errors import InputError
from optroute.onnx_graph import walking
from optroute.workload.user_files import checked_size

AGAIN = "Export or download it again."


def weight_files(proto: onnx.ModelProto, path: Path) -> tuple[Path, ...]:
    """The model's weight files. Each must be there, and as long as the model says."""
    needed: dict[str, int] = {}
    for name, tensor in walking.stored_tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            try:
                location, offset, length = _place(tensor)
            except (KeyError, ValueError) as error:
                raise InputError(f"{path} does not say where the weight {name!r} lies. {AGAIN}") from error
            needed[location] = max(needed.get(location, 0), offset + length)
    return tuple(_weight_file(path, location, needed[location]) for location in sorted(needed))


def load_with_weights(path: Path) -> onnx.ModelProto:
    """Use this in place of `onnx.load`, which takes no weight file that is a link."""
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for _, tensor in walking.stored_tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location, offset, length = _place(tensor)
            with _followed(path, path.parent / location).open("rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(length or -1)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto


def copy_weights(model: Path, files: tuple[Path, ...], folder: Path) -> tuple[Path, ...]:
    """Put the model's weight files where a copy of it in `folder` finds them."""
    copies = tuple(folder / file.relative_to(model.parent) for file in files)
    for file, copy in zip(files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_followed(model, file), copy)
    return copies


def _place(tensor: onnx.TensorProto) -> tuple[str, int, int]:
    entry = {item.key: item.value for item in tensor.external_data}
    offset, length = int(entry.get("offset", 0)), int(entry.get("length", 0))
    if min(offset, length) < 0:
        raise ValueError(entry)
    return entry["location"], offset, length


def _weight_file(model: Path, location: str, needed: int) -> Path:
    if Path(location).is_absolute() or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise InputError(f"{model} keeps weights outside its folder, in {location}. Save it with them beside it.")
    file = model.parent / location
    if not file.exists():
        if file.is_symlink():
            raise InputError(
                f"The weight file {file} is a link to {file.readlink()}, which is missing. Download the model again, "
                "or copy it with `cp -L`, which copies what links point to."
            )
        if (target := model.resolve()).parent != model.parent.resolve():
            raise InputError(
                f"The weight file {file} of {model.name} is missing. The model is a link to {target}: "
                "put a link to its weights beside it, or give the model where it lies beside them."
            )
        raise InputError(f"The weight file {file} of {model.name} is missing. Put it beside the model.")
    if (size := checked_size(file, "weight file")) < needed:
        raise InputError(f"The weight file {file} is cut off: it has {size:,} bytes of {needed:,}. {AGAIN}")
    return file


def _followed(model: Path, file: Path) -> Path:
    """ONNX Runtime's rule for links, so that a downloaded model cannot pull other files into what is delivered."""
    target = file.resolve()
    if not any(map(target.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise InputError(
            f"The weight file {file} is a link to {target}, which is outside the model's folder. "
            "Copy the model and its weights into one folder with `cp -L`."
        )
    return target
