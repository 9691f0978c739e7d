"""`export`: a delivered model in the form that a server loads."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.exporters.checks import ServingChecks
from optroute.exporters.triton import Exported, export_to_triton
from optroute.files import absolute
from optroute.record import Record
from optroute.settings import Settings
from optroute.settings.earlier import EarlierStudy, named_paths
from optroute.study.storage.delivered import DeliveredModel
from optroute.study.storage.folder import StudyFolder
from optroute.workload.samples.sources import is_loaded

_NO_PATH = "(path removed)"


def export(
    study: str | Path,
    to: str = "triton",
    out: str | Path = "",
    *,
    name: str | None = None,
    dynamic_batching: bool = False,
    profile: int | None = None,
    model: str | Path | None = None,
    inputs: Any = (),
) -> Exported:
    """Add a study's delivered model to the Triton model repository `out`, as the next version of `name`.

    `study` is the study's folder, or a copy of its `best/`. The other arguments are the flags of `optroute export`.
    Read the result's `notes`: they say what Triton's configuration cannot express.
    """
    if to != "triton":
        raise InputError(f"optroute cannot export to {to!r}. The one server that it knows is triton.")
    if not str(out).strip():
        raise InputError("An export needs the folder of a model repository. Give it with --out.")
    delivered = DeliveredModel.read(study)
    if absolute(out).resolve().is_relative_to(delivered.best.resolve()):
        raise InputError(
            f"{out} lies in {delivered.best}, which the next delivery replaces. Give --out a folder outside it."
        )
    earlier = EarlierStudy.read(StudyFolder(delivered.best))
    checks = ServingChecks(delivered, earlier, Settings.read({"model": model, "inputs": inputs}))
    record = _record_without_paths(delivered, earlier.settings)
    return export_to_triton(delivered, record, checks, absolute(out), name, dynamic_batching, profile)


def _record_without_paths(delivered: DeliveredModel, settings: Settings) -> Record:
    """More people read a server's repository than a study, and a sample's path may tell whose data it is.

    The hashes stay. The warnings go, since they name files in their own words.
    """
    workload, models = delivered.workload, (delivered.workload.model, *delivered.workload.variants.values())
    paths = {file.path for file in (*models, *workload.inputs, *workload.references, *workload.labels)}
    paths |= {weights for model in models for weights in model.weights}
    paths |= {str(path) for _, path in named_paths(settings)} | set(filter(is_loaded, settings.inputs))
    longest_first = re.compile("|".join(map(re.escape, sorted(paths, key=len, reverse=True))))

    def cleaned(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: cleaned(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(cleaned, data))
        if isinstance(data, str):
            return _NO_PATH if data in paths else longest_first.sub(_NO_PATH, data)
        return data

    record = delivered.record.to_json()
    record["warnings"] = record["workload"]["notes"] = []
    return Record.model_validate(cleaned(record))
