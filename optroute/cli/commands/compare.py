from pathlib import Path
from typing import Annotated

import typer

from optroute.cli.arguments import AsJson
from optroute.cli.output import say, table
from optroute.cli.progress import StderrListener
from optroute.cli.streams import print_json


def command(
    sources: Annotated[list[str], typer.Argument(metavar="TABLE|STUDY.toml|synthetic|DIR", show_default=False)],
    samplers: Annotated[
        list[str] | None,
        typer.Option("--samplers", "--sampler", metavar="NAME,...", help="Otherwise auto, tpe and random."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Runs for each sampler. Otherwise 10, or 3 for a study file.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="For each run. A replay has 100 otherwise.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="20m", help="GPU time for each run.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the page, the tables and the runs.")] = Path(
        "comparison"
    ),
    as_json: AsJson = False,
) -> None:
    """Compare samplers: on a recorded table, a study file or a synthetic space, or as finished studies."""
    from optroute.comparison import run  # `optroute --help` can do without pandas.

    comparison = run(sources, samplers or None, seeds, trials, budget, out, StderrListener())
    if as_json:
        facts = {"title": comparison.title, "best_speedup": comparison.best_speedup, "notes": comparison.notes}
        print_json({**facts, "samplers": comparison.summary.to_dict("index")})
        return
    say(f"{comparison.title}. The best route known is {comparison.best_speedup:.3f}× the default.", "bold")
    headings, *rows = comparison.rows()
    table(headings, rows)
    for note in comparison.notes:
        say(f"Note: {note}")
    say(f"Curves: {out / 'comparison.html'}")
