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
    build: Command = Field(min_length=1, description="Writes `{artifact}`. Other output belongs beside that file.")
    run: Command = Field(min_length=1, description="Has the device to itself, and prints the result last.")
    check: Command = Field(default=[], description="A route is accurate if this exits with 0.")
    env: dict[Variable, Word] = Field(default={}, description="Variables for all three commands.")
    artifact: Word = Field(default="artifact", description="The name of the file that `build` writes.")
    sources: Arguments = Field(default=[], description="Files that must not change, besides those that `build` names.")
    handshake: bool = Field(default=False, description="Keeps the run's start-up out of the exclusive time.")
    space: Literal["gcc", "nvcc"] | None = Field(default=None, description="Adds the options of `gcc` or `nvcc`.")
    compiler: Word | None = Field(default=None, description="The compiler of `space`, if a script hides it.")
    numerics: bool = Field(default=False, description="Adds the options of `space` that change results.")


class KnobTable(Table):
    values: list[Value] | None = Field(default=None, description="Such as `[1, 2, 4]`. A switch needs none.")
    range: tuple[Whole, Whole] | None = Field(default=None, description="Integers, with both ends, as in `[32, 256]`.")
    step: Annotated[Whole, Field(ge=1)] | None = Field(default=None, description="The step of `range`.")
    default: Value | None = Field(default=None, description="Otherwise the first value, and off for a switch.")
    flag: Arguments | None = Field(default=None, description='Such as `"-DN={value}"` or `["--block", "{value}"]`.')
    args: dict[str, Arguments] = Field(
        default={}, description='The arguments of single values, as in `{ 0 = [] }` or `{ true = "-a", false = "-b" }`.'
    )
    env: Variable | None = Field(default=None, description="An environment variable that gets the value.")
    only: Literal["build", "run"] | None = Field(
        default=None, description='`"build"`, or `"run"` for the run and the check, where a change needs no build.'
    )
    group: str = Field(default="", description="The record gives each group's gain apart.")
    prior: float = Field(default=1.0, description="How likely the knob is to matter, relative to 1.")
    help: str = Field(default="", description="A line for `optroute knobs`.")


class CommandSettings(Section):
    table = ""

    command: CommandTable | None = None
    knobs: dict[str, KnobTable] = Field(default={})
