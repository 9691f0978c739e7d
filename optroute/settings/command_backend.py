"""From the tables of a command study to its backend."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from optroute.backends.command.arguments import FLAGS, Commands, Option, Step, has_placeholder, knobs_named_in
from optroute.backends.command.asking import ask
from optroute.backends.command.backend import CommandBackend
from optroute.backends.command.environment import hidden, is_hidden
from optroute.backends.command.gcc import gcc_options
from optroute.backends.command.nvcc import nvcc_options
from optroute.backends.command.options_file import NVCC_FILE, RESPONSE_FILE
from optroute.errors import InputError
from optroute.files import digest, sha256
from optroute.record import DEFAULT_FOLDER, RECORD
from optroute.settings import Settings
from optroute.settings.command import CommandTable
from optroute.settings.command_knobs import read_option
from optroute.settings.study_file import read_study_file
from optroute.study.events import Listener
from optroute.study.setup import Setup, describe, space_identity
from optroute.text import suggestion

_SPACES = {"gcc": gcc_options, "nvcc": nvcc_options}
_STEPS: tuple[Step, ...] = ("build", "check", "run")
_SOURCE_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".f", ".f90", ".rs"}


def set_up_command(stack: ExitStack, settings: Settings, listener: Listener) -> Setup:
    assert settings.command and settings.study_file
    table, folder = _with_env_values(settings.command, settings.study_file), settings.study_file.parent
    _check_artifact(table.artifact)
    compiler = _compiler(table)
    options = {option.knob.name: option for option in _ready_made(table, compiler, folder)}
    options |= {name: read_option(name, knob) for name, knob in settings.knobs.items()}
    commands = Commands(tuple(table.build), tuple(table.run), tuple(table.check), tuple(options.values()), table.env)
    _check_placeholders(commands, listener)
    identity = {
        "commands": digest([table.build, table.run, table.check, table.env, table.artifact, table.handshake]),
        "arguments of knobs": digest([[o.flag, o.args, o.env, o.only] for o in commands.options]),
        **{f"source {name}": sha256(folder / name) for name in _sources(table, folder)},
    }
    if table.space:
        identity["compiler"] = _release(ask([compiler, "--version"], folder))
    backend = CommandBackend(folder, commands, table.artifact, compiler, table.handshake)
    devices = settings.place().open(stack, "either")
    description = describe(backend, devices)
    return Setup(backend, devices, description, {**identity, "knobs": space_identity(description.space)})


def check_programs(table: CommandTable, folder: Path) -> None:
    """Those that can be looked for before a build, which may itself write a program that is named by its path."""
    for step, (program, *_) in ((step, command) for step in _STEPS if (command := getattr(table, step))):
        if has_placeholder(program) or ("/" in program and step != "build"):
            continue
        if not shutil.which(folder / program if "/" in program else program, path=table.env.get("PATH")):
            raise InputError(f"The {step} command cannot run {program!r}. Install it, or correct the study file.")


def _with_env_values(table: CommandTable, study_file: Path) -> CommandTable:
    """A stored study has only their digests, so each is looked for in its study file and in the environment."""
    if not any(map(is_hidden, table.env.values())):
        return table
    sources = [dict(os.environ)]
    with suppress(InputError):
        sources += [now.env] if (now := read_study_file(study_file).command) else []
    env = {name: source[name] for source in sources for name, _ in hidden(source).items() & table.env.items()}
    if lost := [name for name in table.env if name not in env]:
        raise InputError(
            f"The study keeps no values of command.env, and {study_file} no longer gives {lost[0]} the value that it "
            f"had. Put it back, or set {lost[0]} to it in the environment. For another value, start a new study with "
            "--from."
        )
    return table.model_copy(update={"env": env})


def _compiler(table: CommandTable) -> str:
    """It may follow a launcher, such as ccache."""
    wanted = ("nvcc",) if table.space == "nvcc" else ("gcc", "g++") if table.space else ("nvcc", "gcc", "g++")
    named = (word for word in table.build[:2] if any(name in Path(word).name for name in wanted))
    programs = (word for word in named if not word.startswith("-") and not Path(word).suffix[1:].isalpha())
    return table.compiler or next(programs, table.build[0])


def _ready_made(table: CommandTable, compiler: str, folder: Path) -> list[Option]:
    if not table.space:
        if table.numerics:
            raise InputError('command.numerics widens a ready-made space. Add space = "gcc" or "nvcc", or remove it.')
        return []
    if FLAGS not in table.build:
        raise InputError(f'The options of space = "{table.space}" go nowhere. Add "{FLAGS}" to the build command.')
    options = _SPACES[table.space](compiler, table.build[1:], folder)
    return [option for option in options if table.numerics or not option.knob.numerics]


def _release(version: str) -> str:
    return next((line for line in version.splitlines() if "release" in line), version.partition("\n")[0])


def _sources(table: CommandTable, folder: Path) -> list[str]:
    """The files whose change would make old timings meaningless."""
    if missing := [name for name in table.sources if not (folder / name).is_file()]:
        raise InputError(f"command.sources names {missing[0]}, which is no file in {folder}. Correct the path.")
    named = [word for word in table.build if Path(word).suffix in _SOURCE_SUFFIXES and (folder / word).is_file()]
    return [*named, *table.sources]


def _check_artifact(name: str) -> None:
    if "/" in name or name in ("", ".", "..", RECORD, DEFAULT_FOLDER, NVCC_FILE, RESPONSE_FILE):
        raise InputError(f"command.artifact cannot be {name!r}. Give a plain file name of its own, like kernel.cubin.")


def _check_placeholders(commands: Commands, listener: Listener) -> None:
    words = [word for step in _STEPS for word in commands.template(step)]
    names, named = [option.knob.name for option in commands.options], knobs_named_in(words)
    if inside := [word for word in words if FLAGS in word and word != FLAGS]:
        raise InputError(f"{FLAGS} stands for several arguments, and is inside {inside[0]!r}. Give it one of its own.")
    if unknown := [name for name in named if name not in names]:
        raise InputError(f"A command uses {{knobs.{unknown[0]}}}, which is no knob. {suggestion(unknown[0], names)}")
    for option in commands.options:
        if option.env or option.knob.name in named:
            continue
        if not option.flag and not option.args:
            raise InputError(f'Knob {option.knob.name!r} reaches no command. Add flag = "-DNAME={{value}}", or env.')
        if not any(option.reaches(step) and FLAGS in commands.template(step) for step in _STEPS):
            listener.warn(f'Knob {option.knob.name!r} changes nothing, because its command has no "{FLAGS}".')
