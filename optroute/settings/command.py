"""The commands and knobs of a command study."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from optroute.errors import InputError
from optroute.settings.fields import Section, Table, Whole, listed
from optroute.space import Value


def _text(word: Any) -> Any:
    """A whole number has only one spelling, so it need not be quoted."""
    if isinstance(word, str) and "\0" in word:
        raise InputError("A command cannot be given a null character. Remove it.")
    return str(word) if type(word) is int else word


def _not_a_shell_line(command: Any) -> Any:
    if isinstance(command, str):
        raise InputError('A command is a list of arguments, and no shell reads it. Write it like ["gcc", "{flags}"].')
    return command


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise InputError(f"{name!r} cannot name an environment variable. Write it like OMP_NUM_THREADS.")
    return name


Word = Annotated[str, BeforeValidator(_text)]
Arguments = Annotated[list[Word], BeforeValidator(listed)]
Command = Annotated[list[Word], BeforeValidator(_not_a_shell_line)]
Variable = Annotated[Word, AfterValidator(_variable)]


class CommandTable(Table):
    build: Command = Field(min_length=1)
    run: Command = Field(min_length=1)
    check: Command = Field(default=[])
    env: dict[Variable, Word] = Field(default={})
    artifact: Word = "artifact"
    sources: Arguments = Field(default=[])
    handshake: bool = False
    space: Literal["gcc", "nvcc"] | None = None
    compiler: Word | None = None
    numerics: bool = False


class KnobTable(Table):
    values: list[Value] | None = None
    range: tuple[Whole, Whole] | None = None
    step: Annotated[Whole, Field(ge=1)] | None = None
    default: Value | None = None
    flag: Arguments | None = None
    args: dict[str, Arguments] = Field(default={})
    env: Variable | None = None
    only: Literal["build", "run"] | None = None
    group: str = ""
    prior: float = 1.0
    help: str = ""


class CommandSettings(Section):
    table = ""

    command: CommandTable | None = None
    knobs: dict[str, KnobTable] = Field(default={})
