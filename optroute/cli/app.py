"""The `optroute` program: its commands and its exit statuses."""

from __future__ import annotations

import errno
import pkgutil
import signal
import sys
from collections.abc import Callable
from dataclasses import astuple
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from optroute.cli import commands
from optroute.cli.help import Command, Group
from optroute.cli.signals import Ending, SignalWatch
from optroute.cli.streams import forgive_readers, print_json
from optroute.errors import InputError, MachineFault
from optroute.text import printable
from optroute.version import VERSION
from optroute.workers.blame import blaming_the_machine

FAILED, BAD_INPUT, RESUMABLE, INTERRUPTED = 1, 2, 75, 130
_UsageError: Any = typer.BadParameter.__base__  # Its home depends on the version of Typer.
_STUDY_COMMANDS = ("tune", "resume", "finish")
_ERRNOS_OF_PATHS = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP, errno.EISDIR, errno.ENOTDIR)
_WAYS_ON = {
    "resume": "Finished trials are kept. Run `optroute resume` on the study to go on.",
    "finish": "The trials and any earlier result are kept. Run the same command to begin the confirmation again.",
    "tune": "Finished trials are kept. Run the same command again, or `optroute resume` if any trial has ended.",
    "compare": "The runs of a study file are kept. Run the same command again to go on.",
    "trtexec": "Trials in the tuning cache are kept. Run the command again with --continue to go on.",
}
_signals = SignalWatch()


def main() -> None:
    forgive_readers()
    endings: dict[int, Ending] = {
        signal.SIGINT: Ending(_with_way_on("Interrupted."), INTERRUPTED),
        signal.SIGTERM: Ending(_with_way_on("Stopped by a signal."), RESUMABLE),
    }
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        endings[signal.SIGHUP] = endings[signal.SIGTERM]
    try:
        _signals.run(_with_exit_status(_run_command), endings)
    except SystemExit as leaving:
        if _signals.has_fired:
            _print_json_error(*next(astuple(each) for each in endings.values() if each.status == leaving.code))
        raise
    except Exception as error:
        _print_json_error(f"optroute failed with {type(error).__name__}: {error}. Please report this.", FAILED)
        raise


def _run_command() -> None:
    """Typer prints a mistake in the command line by itself, unless it is asked to raise it."""
    try:
        status = make_app(sys.argv[1:2])(prog_name="optroute", standalone_mode=not _wants_json())
    except _UsageError as error:
        raise InputError(error.format_message()) from error
    sys.exit(status)


def make_app(wanted: list[str]) -> typer.Typer:
    """Only the wanted command is loaded, if there is one of that name, so that it starts quickly."""
    app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [name for name in wanted if name in names] or names:
        module = import_module(f"{commands.__name__}.{name}")
        app.command(name, cls=Command, **getattr(module, "OPTIONS", {}))(_with_exit_status(module.command))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Search a compiler's knobs within a budget, and deliver the fastest result that is still accurate."""


def _with_exit_status(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        try:
            with blaming_the_machine():
                command(*arguments, **options)
        except InputError as error:
            _leave(f"Error: {error}", BAD_INPUT)
        except MachineFault as fault:
            _leave(_with_way_on(f"Stopped by a fault of the machine: {fault}"), RESUMABLE)
        except OSError as error:
            if error.errno in _ERRNOS_OF_PATHS and error.filename:
                _leave(f"Error: Cannot use {error.filename}: {error.strerror}. Check the path.", BAD_INPUT)
            raise

    return run


def _with_way_on(message: str) -> str:
    return "\n".join([message, *(_WAYS_ON[name] for name in sys.argv[1:2] if name in _WAYS_ON)])


def _leave(message: str, status: int) -> NoReturn:
    if not _signals.has_fired:  # Otherwise the error is likely the signal's doing.
        print(printable(message), file=sys.stderr)
        _print_json_error(message.removeprefix("Error: "), status)
    sys.exit(status)


def _wants_json() -> bool:
    return "--json" in sys.argv


def _print_json_error(message: str, status: int) -> None:
    if _wants_json():
        no_verdict = {"verdict": None} if sys.argv[1] in _STUDY_COMMANDS else {}
        print_json({**no_verdict, "error": message, "status": status})
