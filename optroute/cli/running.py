"""What `tune`, `resume` and `finish` share."""

from __future__ import annotations

import typer

from optroute.api import tune
from optroute.cli import STARTED
from optroute.cli.output import knob_table, say
from optroute.cli.progress import Progress
from optroute.cli.verdict import print_verdict
from optroute.record import Record
from optroute.settings import Settings
from optroute.study.result import Result
from optroute.study.storage.folder import StudyFolder


def run_and_tell(
    settings: Settings,
    folder: StudyFolder,
    search: bool = True,
    pick: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Exits with 1 if nothing was eligible."""
    with (progress or Progress()).shown() as shown:
        result = tune.run(settings, folder, shown, STARTED, search, pick)
    print_verdict(Record.model_validate(result.record), folder.path)
    if result.best is None:
        raise typer.Exit(1)
    return result


def print_dry_run(settings: Settings, folder: StudyFolder | None) -> None:
    from optroute.api import dry_run  # It loads the model backends' code, which a command study can do without.

    space = dry_run.check_without_building(settings, folder, Progress())
    knob_table(space)
    for line in (*dry_run.cost_estimate(settings, space, folder), "The input is in order. Nothing was built."):
        say(line)
