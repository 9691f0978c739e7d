"""What `tune`, `resume` and `finish` share."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer

from optroute.api import tune
from optroute.cli import STARTED
from optroute.cli.output import knob_table, say
from optroute.cli.progress import Progress
from optroute.cli.streams import print_json
from optroute.cli.verdict import print_verdict
from optroute.record import Record
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.study.result import Result
from optroute.study.storage.folder import StudyFolder
from optroute.study.trial import Trial

ResultAsJson = Annotated[
    bool, typer.Option("--json", help="Print the result or the error as one JSON object, and the rest on stderr.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the result, and warnings on stderr.")]


class Output(Progress):
    """Progress under `--json` and `--quiet`, either of which keeps standard output for the result."""

    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        super().__init__()
        self.as_json, self._quiet = as_json, quiet
        self.warnings: list[str] = []

    @contextmanager
    def shown(self) -> Iterator[Listener]:
        with self._aside(), nullcontext() if self._quiet else super().shown():
            yield self

    def note(self, text: str) -> None:
        if not self._quiet:
            with self._aside():
                super().note(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        with self._aside():
            super().warn(text)

    def trial(self, trial: Trial) -> None:
        if not self._quiet:
            super().trial(trial)

    def _aside(self) -> AbstractContextManager[object]:
        return redirect_stdout(sys.stderr) if self.as_json or self._quiet else nullcontext()


def run_and_tell(
    settings: Settings,
    folder: StudyFolder,
    search: bool = True,
    pick: int | None = None,
    progress: Progress | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Result:
    """Exits with 1 if nothing was eligible."""
    with (progress or Progress()).shown() as shown:
        result = tune.run(settings, folder, shown, STARTED, search, pick, inherited)
    record = Record.model_validate(result.record)
    if isinstance(progress, Output) and progress.as_json:
        places = {"folder": str(folder.path), "file": result.artifact and str(result.artifact)}
        warnings = list(dict.fromkeys([*progress.warnings, *record.warnings]))
        print_json({**record.to_json(), **places, "warnings": warnings})
    else:
        print_verdict(record, folder.path)
    if result.best is None:
        raise typer.Exit(1)
    return result


def print_dry_run(settings: Settings, folder: StudyFolder | None, output: Output, inherited: Mapping[str, Any]) -> None:
    from optroute.api import dry_run  # It loads the model backends' code, which a command study can do without.

    with output.shown():
        found = dry_run.rehearse(settings, folder, output, inherited)
    space, estimate = found.space, found.estimate
    if output.as_json:
        print_json({"verdict": None, "space": space.to_json(), "estimate": estimate, "warnings": output.warnings})
        return
    knob_table(space)
    for line in (*estimate, "The input is in order. Nothing was built."):
        say(line)
