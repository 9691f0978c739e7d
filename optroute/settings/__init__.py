"""Every setting of a study, from a study file, flags or keyword arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from optroute.errors import InputError
from optroute.measure.timing import TimingOptions
from optroute.objective import ITEMS, Objective
from optroute.settings.accuracy import AccuracySettings, DetectionsTable, ToleranceTable
from optroute.settings.command import CommandSettings, CommandTable, KnobTable
from optroute.settings.fields import File, Section, Table, flag_of
from optroute.settings.model import MAY_BE_IN_MEMORY, ModelSettings, TimingSettings
from optroute.settings.study import BudgetSettings, DeviceSettings, SearchSettings
from optroute.settings.tensorrt import TensorRTSettings
from optroute.text import suggestion

MODEL_SECTIONS: tuple[type[Section], ...] = (ModelSettings, TensorRTSettings, AccuracySettings, TimingSettings)
SECTIONS: tuple[type[Section], ...] = (BudgetSettings, SearchSettings, DeviceSettings, *MODEL_SECTIONS, CommandSettings)
_UNION_TAGS = ("str", "int", "float", "bool")
_TABLES: dict[str, type[Table]] = {
    "command": CommandTable,
    "knobs": KnobTable,
    "tolerance": ToleranceTable,
    "detections": DetectionsTable,
}
"""The settings that hold tables, with the keys of which a misspelt one is compared."""


class Settings(
    BudgetSettings,
    SearchSettings,
    DeviceSettings,
    ModelSettings,
    TensorRTSettings,
    AccuracySettings,
    TimingSettings,
    CommandSettings,
):
    study_file: File | None = None

    @classmethod
    def read(
        cls, given: Mapping[str, Any], folder: Path | None = None, name: Callable[[str], str] = flag_of
    ) -> Settings:
        """Paths are relative to `folder`. An error calls each field by its `name`."""
        if unknown := [key for key in given if key not in cls.model_fields]:
            raise InputError(f"There is no setting {unknown[0]!r}. {suggestion(unknown[0], cls.model_fields)}")
        try:
            return cls.model_validate(dict(given), context={"folder": folder or Path.cwd()})
        except ValidationError as error:
            problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise InputError(_explain(problems[0], name)) from error

    def given(self, sections: Iterable[type[Section]] | None = None) -> dict[str, Any]:
        """What the user set, in a form that JSON holds and `read` takes back."""
        fields = None if sections is None else {field for section in sections for field in section.model_fields}
        given = self.model_dump(mode="json", exclude_unset=True, include=fields)
        return given | {name: getattr(self, name) for name in MAY_BE_IN_MEMORY if name in given}

    def updated(self, changes: Mapping[str, Any]) -> Settings:
        """A change of None is none."""
        return self.read({**self.given(), **{name: value for name, value in changes.items() if value is not None}})

    def full_objective(self) -> Objective:
        """With its limits. A study of batches or streams is about the items a second, unless it names another goal."""
        return Objective.parse(self.objective or [ITEMS] * bool(self.batches or self.streams), self.limit)

    def timing_options(self) -> TimingOptions:
        options = TimingOptions(**{name: getattr(self, name) for name in TimingSettings.model_fields})
        is_under_load = self.batches or self.streams or ITEMS in self.full_objective().metrics
        return replace(options, under_load=True, copies=True) if is_under_load else options

    def wall_seconds(self) -> float:
        """The most that a new study can last."""
        return min((self.budget or math.inf) / (len(self.devices) or 1), self.deadline or math.inf)

    def require_backend(self, name: str, title: str) -> None:
        """Refuse the settings of other backends. Every one runs FP32 unasked, so asking for that is no mistake."""
        for section in (each for each in MODEL_SECTIONS if each.only_for not in ("", name)):
            for field, value in self.given([section]).items():
                if value and value != ["fp32"]:
                    where = f"tune where {section.title} runs"
                    cure = "give a model of that precision instead" if field == "precision" else where
                    raise InputError(
                        f"{flag_of(field)} is for {section.title}, and the backend is {title}. Leave it out, or {cure}."
                    )


def _explain(problem: Any, name: Callable[[str], str]) -> str:
    field, *inner = problem["loc"]
    keys = [part for part in inner if isinstance(part, str) and part not in _UNION_TAGS]
    where = ".".join([name(field), *keys])
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}"
    if problem["type"] == "extra_forbidden":
        return f"{where} is not a known key. {suggestion(str(inner[-1]), _TABLES[field].model_fields)}"
    if problem["type"] == "missing":
        return f"{where} is missing. Add it."
    cure = problem["msg"].replace("Input should", "It should")
    if inner and inner[-1] in _UNION_TAGS and problem["type"].endswith("_type"):
        cure = "It should be text, a number, true or false"
    verb = "holds" if any(isinstance(part, int) for part in inner) else "is"
    return f"{where} {verb} {repr(problem['input'])[:80]}. {cure}."
