from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import typer

from optroute.cli.output import say
from optroute.cli.progress import Progress
from optroute.cli.running import run_and_tell
from optroute.cli.streams import print_json
from optroute.errors import InputError
from optroute.objective import Objective
from optroute.study.events import Status
from optroute.study.trial import Trial
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.flags import FLAGS
from optroute.trtexec.installation import help_on_routes
from optroute.trtexec.session import Session, dry_run, open_session
from optroute.trtexec.translation import in_trtexec_words

OPTIONS = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "epilog": "".join(f"{title}: {flags}\n\n" for title, flags in FLAGS.items())
    + "Flags that only change what trtexec prints are ignored with a note. Others are refused with what to do instead.",
}
_MOST_LISTED = 10_000


class _TrtexecProgress(Progress):
    """Names trtexec's flags in its advice."""

    def warn(self, text: str) -> None:
        super().warn(in_trtexec_words(text))


class _WritingProgress(_TrtexecProgress):
    """Writes trtexec's files as trials finish."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def follow(self, status: Callable[[], Status], objective: Objective) -> None:
        super().follow(status, objective)
        self._session.outputs.add(self._session.finished)

    def built(self, trial: Trial, folder: Path, details: dict[str, Any]) -> None:
        self._session.outputs.keep_engine(trial, folder)

    def trial(self, trial: Trial) -> None:
        self._session.outputs.add([trial])
        super().trial(trial)

    def retracted(self, trials: Sequence[Trial]) -> None:
        self._session.outputs.retract(trials)
        super().retracted(trials)


def command(context: typer.Context) -> None:
    """Run a tuning command line of trtexec as it is. With --tuningSearch=auto, optroute's own search is used."""
    line = CommandLine.parse(context.args)
    try:
        if "--helpBuildRoute" in line:
            print_json(help_on_routes(line))
        elif "--dryRun" in line:
            _list_routes(line)
        else:
            _run(line)
    except InputError as error:
        raise InputError(in_trtexec_words(str(error))) from error


def _list_routes(line: CommandLine) -> None:
    routes = dry_run(line, _TrtexecProgress())
    for number, route in enumerate(islice(routes, _MOST_LISTED)):
        say(f"[{number}]:{route}")
    if next(routes, None):
        say(f"These are the first {_MOST_LISTED:,} routes. `optroute routes --count` counts them all.")


def _run(line: CommandLine) -> None:
    with open_session(line, Progress()) as session:
        try:
            run_and_tell(session.settings, session.folder, progress=_WritingProgress(session))
        except typer.Exit:  # Nothing was eligible, which the result file must tell too.
            session.outputs.deliver(session.folder)
            raise
        if engine := session.outputs.deliver(session.folder):
            say(f"Saved as {engine}")
