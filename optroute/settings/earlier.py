"""The settings of a study that was run earlier, from its folder or from a copy of its `best/`."""

from __future__ import annotations

import glob
import json
import os
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.record import Context, Record, Shapes
from optroute.settings import SECTIONS, CommandSettings, DeviceSettings, Settings, flag_of
from optroute.settings.fields import listed
from optroute.study.storage.delivered import find_record, require_record
from optroute.study.storage.folder import StudyFolder
from optroute.workload.samples.sources import loader_file, named_files
from optroute.workload.shapes.resolve import keeping, true_formulas
from optroute.workload.types import TensorSpec

OF_THE_MACHINE = frozenset({*DeviceSettings.model_fields, "jobs"})
_TEXT_WITH_PATHS = ("inputs", "references")


def for_the_record(settings: Settings) -> dict[str, Any]:
    """The record is shipped, so it holds neither a cluster's address nor a command's environment."""
    private = OF_THE_MACHINE | set(CommandSettings.model_fields)
    return {name: value for name, value in settings.given().items() if name not in private}


@dataclass(frozen=True)
class EarlierStudy:
    path: Path
    backend: str
    settings: Settings
    """Less those that only suit the machine that it ran on."""
    context: Context
    record: Record | None

    @classmethod
    def read(cls, folder: StudyFolder) -> EarlierStudy:
        context: Context
        if folder.exists():
            record = find_record(folder)
            with closing(folder.open()) as store:
                backend, given = store.header.backend, store.state.get("settings", {})
                context = record or Context(**store.state.get("context", {}))
        else:
            context = record = require_record(folder)
            backend, given = record.backend, record.settings or _recovered(record)
        kept = {name: value for name, value in given.items() if name not in OF_THE_MACHINE}
        return cls(folder.path, backend, Settings.read({} if backend == "function" else kept), context, record)

    def missing_files(self) -> dict[str, Path]:
        """A file that is not on this machine, for each setting that names one."""
        return {name: file for name, file in named_paths(self.settings) if not _is_here(file)}

    def shapes_of_samples(self) -> dict[str, Any]:
        """The settings that give the same traffic without the samples from which it was counted."""
        if not (workload := self.context.workload) or not any(workload.range["max"].values()):
            return {}
        specs = [TensorSpec(name, tensor.type, tensor.dims) for name, tensor in workload.model.inputs.items()]
        formulas = true_formulas(specs, [served.shapes for served in workload.traffic])
        ends = {}
        for end in ("min", "max"):
            # The first releases did not work out formulas, so an end that they chose may be one that cannot run.
            name, shapes = f"{end}_shapes", workload.range[end]
            ends[name] = _spelt(shapes if getattr(self.settings, name) else keeping(formulas, specs, shapes))
        return {**ends, "shapes": [f"{_spelt(served.shapes)}@{served.weight!r}" for served in workload.traffic]}


def _spelt(shapes: Shapes) -> str:
    """As `--shapes` takes them, with quotes only round the names that need them."""
    return re.sub(r"(^|,)'(\w+)':", r"\1\2:", str(Settings.read({"min_shapes": shapes}).min_shapes))


def named_paths(settings: Settings) -> list[tuple[str, Path]]:
    """Each file, folder or pattern, with the setting that names it."""
    return [(name, file) for name in settings.given() for file in _files_of(settings, name)]


def _is_here(path: Path) -> bool:
    """In a pattern of samples, only `*` is special."""
    return os.path.lexists(path) or any(glob.iglob(glob.escape(str(path)).replace("[*]", "*")))  # noqa: PTH207


def _files_of(settings: Settings, name: str) -> list[Path]:
    values = [value for value in listed(getattr(settings, name)) if value]
    if name in ("accuracy_function", "score"):
        return [Path(value.rpartition(":")[0] or value) for value in values]
    if name == "labels":
        return list(map(Path, values))
    if name == "inputs" and (loaders := [loader.file for value in values if (loader := loader_file(value))]):
        return loaders
    if name in _TEXT_WITH_PATHS:
        return [file for value in values for file in (named_files(value) or {"": Path(value)}).values()]
    return [value for value in values if isinstance(value, Path)]


def _recovered(record: Record) -> dict[str, Any]:
    """A record of the first releases has no `settings`. Its other keys hold all but the budget and `--first`."""
    if not record.rebuild:
        return {}
    _, _, source, *arguments = record.rebuild
    pin, exclude, forbid = json.loads(record.study.identity["restrictions on knobs"])
    search = {"objective": record.objective.goals, "limit": record.objective.limits}
    search |= {"pin": pin, "exclude": exclude, "forbid": forbid}
    given: dict[str, Any] = {name: value for name, value in search.items() if value}
    given["study_file" if source.lower().endswith(".toml") else "model"] = source
    if record.workload:
        given["model"] = record.workload.model.path
    for name, field in (item for section in SECTIONS for item in section.model_fields.items()):
        flag = flag_of(name)
        if values := [argument.partition("=")[2] for argument in arguments if argument.startswith(f"{flag}=")]:
            if name not in ("pin", "trials"):  # Those are of the single build.
                given[name] = values if isinstance(field.default, list | dict) else values[-1]
        elif flag in arguments or flag_of(f"no_{name}") in arguments:
            given[name] = flag in arguments
    return given
