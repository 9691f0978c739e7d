"""The pieces from which settings are declared. One field gives a study file's key, a flag and a keyword argument."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from optroute.errors import InputError
from optroute.files import absolute
from optroute.units import parse_duration


def flag_of(field: str) -> str:
    return f"--{field.rstrip('_').replace('_', '-')}"


def key_of(field: str) -> str:
    """Its key in a study file."""
    return "path" if field == "model" else field.rstrip("_")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Section(Table):
    """Fields have the same name everywhere, so no two sections may share one."""

    table: ClassVar[str]
    """Its table in a study file. If empty, each field is a table of its own."""
    title: ClassVar[str] = ""
    """Its heading in `--help`."""
    only_for: ClassVar[str] = ""
    """The name of the one backend that takes it, if others do not."""


def option(default: Any, help: str, metavar: str | None = None, **constraints: Any) -> Any:
    """A field that is a flag too. Without a `metavar` it is a switch, and with a list or dict as default it repeats."""
    return Field(default, description=help, json_schema_extra={"metavar": metavar}, **constraints)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"Give a number, not {str(value).lower()}.")
    return value


def folder_of(info: ValidationInfo) -> Path:
    """What the paths under validation are relative to."""
    return (info.context or {}).get("folder", Path.cwd())


def located(path: Any, info: ValidationInfo) -> Path:
    """The absolute path. A relative one starts in the study file's folder, or in the current one."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give a path, not a value of type {type(path).__name__}.")
    if "\0" in str(path):
        raise InputError("A path cannot hold a null character. Correct it.")
    if not str(path).strip():
        raise InputError("The path is empty. Give one, or leave it out.")
    found = absolute(path, folder_of(info))
    if "\\" in str(path) and not os.path.lexists(found):  # A study file that was written on Windows.
        return located(str(path).replace("\\", "/"), info)
    return found


def listed(value: Any) -> Any:
    """One value stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def split_at_commas(value: Any) -> list[str]:
    return [part.strip() for text in listed(value) for part in str(text).split(",") if part.strip()]


Duration = Annotated[float, BeforeValidator(parse_duration)]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1)]
Counts = Annotated[
    list[Count], BeforeValidator(split_at_commas), AfterValidator(lambda each: list(dict.fromkeys(each)))
]
File = Annotated[Path, BeforeValidator(located)]
Files = Annotated[list[File], BeforeValidator(listed)]
Texts = Annotated[list[str], BeforeValidator(listed)]
Words = Annotated[list[str], BeforeValidator(split_at_commas)]
