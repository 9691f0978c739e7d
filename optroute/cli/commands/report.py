from pathlib import Path
from typing import Annotated

import typer

from optroute.cli.arguments import StudyPath
from optroute.cli.output import say


def command(
    study: StudyPath,
    csv: Annotated[bool, typer.Option("--csv", help="Write trials.csv too.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write there, not into the study's folder.")] = None,
) -> None:
    """Write a study as report.html and trials.parquet. It may be running."""
    from optroute.report.writing import write_report  # `optroute --help` can do without pandas.

    for file in write_report(study, out, csv=csv):
        say(file)
