"""The commands and knobs of a command study."""

from __future__ import annotations

from pydantic import Field

from optroute.api.settings.fields import Section, Table
from optroute.space import Value


class CommandTable(Table):
    build: list[str] = Field(min_length=1)
    run: list[str] = Field(min_length=1)
    check: list[str] = Field(default=[])


class KnobTable(Table):
    values: list[Value]
    default: Value | None = None
    flag: str


class CommandSettings(Section):
    table = ""

    command: CommandTable | None = None
    knobs: dict[str, KnobTable] = Field(default={})
