"""A delivered model as a version in a model repository of the Triton Inference Server."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.exporters.checks import ServingChecks
from optroute.exporters.triton.batching import safe_batching, tuned_batching
from optroute.exporters.triton.config import Serving, model_config, tensor_notes
from optroute.exporters.triton.onnxruntime import onnx_serving
from optroute.exporters.triton.repository import CONFIG, add_version
from optroute.exporters.triton.tensorrt import engine_serving, profile_notes
from optroute.exporters.triton.text_format import to_text
from optroute.record import Record
from optroute.study.storage.delivered import DeliveredModel

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
"""A name is a folder, and a part of the model's URL."""


@dataclass(frozen=True)
class Exported:
    name: str
    version: int
    file: Path
    config: Path
    notes: list[str]
    """What the server must do, or does otherwise than the study, that `config` cannot express."""


def export_to_triton(
    delivered: DeliveredModel,
    record: Record,
    checks: ServingChecks,
    repository: Path,
    name: str | None,
    dynamic_batching: bool,
    profile: int | None,
) -> Exported:
    """`record` is the one to keep in the version's folder."""
    is_named = name is not None
    name = _name_of_file(delivered) if name is None else name
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a model in Triton. Use letters, digits, _, - and ., as in my-model.")
    if delivered.record.backend == "tensorrt":
        serving = engine_serving(delivered, profile)
    elif profile is None:
        serving = onnx_serving(delivered)
    else:
        raise InputError("--profile is for a TensorRT engine, and this study delivered an ONNX model. Leave it out.")
    batching = tuned_batching(delivered.winner) or safe_batching(serving, checks, dynamic_batching)
    notes = [*serving.notes, *batching.notes, *profile_notes(serving, batching.most > 0)]
    notes += tensor_notes(serving, delivered.workload.model, batching.most > 0)
    if obstacle := _obstacle_to_warm_up(serving, checks):
        notes.append(
            "There is no warm-up, since Triton's is made of zeros and one that fails stops the model from loading. "
            f"Send a real request of each shape before the traffic. {obstacle}"
        )
    config = model_config(name, serving, batching, warms_up=not obstacle)
    folder = repository / name
    version, set_aside = add_version(folder, delivered, record, serving.file_name, to_text(config), is_named)
    if set_aside:
        notes.append(
            f"The earlier {CONFIG} was not that of an exported version, so it may hold your edits. "
            f"It is kept as {set_aside}. Copy what you need from it into the new one."
        )
    return Exported(name, version, folder / str(version) / serving.file_name, folder / CONFIG, notes)


def _obstacle_to_warm_up(serving: Serving, checks: ServingChecks) -> str | None:
    picky = [tensor.name for tensor in serving.inputs if not tensor.takes_zeros]
    return f"The engine may refuse zeros for {picky[0]!r}." if picky else checks.obstacle_to_zeros()


def _name_of_file(delivered: DeliveredModel) -> str:
    return "_".join(_NAME.findall(Path(delivered.workload.model.path).stem)) or "model"
