"""The `optroute` program: its commands and its exit statuses."""

from __future__ import annotations

import errno
import pkgutil
import signal
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

import optroute
from optroute.cli import commands
from optroute.cli.help import Command, Group
from optroute.cli.signals import Ending, SignalWatch
from optroute.cli.streams import forgive_readers
from optroute.errors import MACHINE_ERRNOS, InputError, MachineFault
from optroute.text import printable

BAD_INPUT, RESUMABLE, INTERRUPTED = 2, 75, 130
_ERRNOS_OF_PATHS = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP, errno.EISDIR, errno.ENOTDIR)
_WAYS_ON = {
    **dict.fromkeys(("tune", "resume", "finish"), "Finished trials are kept, and `optroute resume` goes on."),
    "compare": "The runs of a study file are kept, and the same command goes on.",
    "trtexec": "Trials in the tuning cache are kept, and --continue goes on.",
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
    _signals.run(_with_exit_status(lambda: make_app(sys.argv[1:2])(prog_name="optroute")), endings)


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
        print(optroute.__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Search a compiler's knobs within a budget, and deliver the fastest result that is still accurate."""


def _with_exit_status(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        try:
            command(*arguments, **options)
        except InputError as error:
            _leave(f"Error: {error}", BAD_INPUT)
        except MachineFault as fault:
            _leave(_with_way_on(f"Stopped by a fault of the machine: {fault}"), RESUMABLE)
        except OSError as error:
            if error.errno in MACHINE_ERRNOS:
                _leave(_with_way_on(f"Stopped by a fault of the machine: {error}"), RESUMABLE)
            if error.errno in _ERRNOS_OF_PATHS and error.filename:
                _leave(f"Error: Cannot use {error.filename}: {error.strerror}. Check the path.", BAD_INPUT)
            raise

    return run


def _with_way_on(message: str) -> str:
    return "\n".join([message, *(_WAYS_ON[name] for name in sys.argv[1:2] if name in _WAYS_ON)])


def _leave(message: str, status: int) -> NoReturn:
    if not _signals.has_fired:  # Otherwise the error is likely the signal's doing.
        print(printable(message), file=sys.stderr)
    sys.exit(status)
