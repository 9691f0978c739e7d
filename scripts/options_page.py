"""Write docs/options.md from the commands' own options: python scripts/options_page.py"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from optroute.accuracy.metrics import MEANINGS, METRICS
from optroute.cli.app import make_app
from optroute.cli.help import options_of, spelling, usage
from optroute.settings import SECTIONS, flag_of
from optroute.settings.accuracy import DetectionsTable
from optroute.settings.command import CommandTable, KnobTable
from optroute.trtexec.flags import FLAGS, IGNORED, REFUSED

PAGE = Path(__file__).parents[1] / "docs" / "options.md"
TABLES = {
    "Detections": {"`--detections` or `[accuracy.detections]`": DetectionsTable},
    "Command studies": {"`[command]`": CommandTable, "`[knobs.NAME]`": KnobTable},
}
OPENING = """\
# Options

`python scripts/options_page.py` writes this page from the code. `optroute COMMAND -h` prints the same descriptions.

## Settings

Each setting is a flag of `optroute tune`, a key of a [study file](first-study.md#study-files) and a keyword of
`optroute.tune`. The keyword is the key, and `from` is spelt `from_`. A flag that repeats takes a list there. A
duration is written like `45s`, `1h 30m` or `01:30:00`, a size like `512MiB` or `2GB`, and a shape also like `[8,
128]` or `{ input_ids = [8, 128] }`.
"""


def page() -> str:
    group: Any = typer.main.get_command(make_app([]))
    options = {
        name: {option.opts[0]: option for option in options_of(command, typer.Context(command))}
        for name, command in group.commands.items()
    }
    lines = [OPENING, *_settings(options["tune"]), *_metrics(), *_tables(), "## Commands\n"]
    for name, command in group.commands.items():
        lines += [f"### {name}\n", f"`optroute {name} {usage(command, typer.Context(command))}`\n", f"{command.help}\n"]
        if own := [option for flag, option in options[name].items() if flag != "-h" and not option.rich_help_panel]:
            lines += ["| Flag | Meaning |", "|---|---|", *(_row(f"`{spelling(o)}`", o.help) for o in own), ""]
        if taken := [f"`{flag}`" for flag, option in options[name].items() if option.rich_help_panel]:
            lines.append("It takes every setting.\n" if name == "tune" else f"It also takes {', '.join(taken)}.\n")
    return "\n".join([*lines, *_trtexec()])


def _settings(options: dict[str, Any]) -> Iterator[str]:
    for section in filter(lambda section: section.title, SECTIONS):
        yield from (f"### {section.title}\n", f"| Flag | Key of `[{section.table}]` | Meaning |", "|---|---|---|")
        for field in section.model_fields:
            if (option := options.get(flag_of(field))) and section.model_fields[field].json_schema_extra:
                yield _row(f"`{spelling(option)}`", f"`{field.rstrip('_')}`", option.help)
        yield ""


def _metrics() -> Iterator[str]:
    yield "## Metrics\n"
    yield "An output `a` fails if its error against the reference `r` reaches the threshold.\n"
    yield from ("| Metric | Error | Default threshold | Keys of `--tolerance` |", "|---|---|---|---|")
    for name, metric in METRICS.items():
        keys = ", ".join(f"`{key}`" if value is None else f"`{key}={value}`" for key, value in metric.options)
        yield _row(
            f"`{name}`", MEANINGS[name], "Give one" if metric.threshold is None else f"{metric.threshold:g}", keys
        )
    yield ""


def _tables() -> Iterator[str]:
    for heading, tables in TABLES.items():
        yield f"## {heading}\n"
        for name, table in tables.items():
            yield from (f"| Key of {name} | Meaning |", "|---|---|")
            yield from (_row(f"`{key}`", str(field.description)) for key, field in table.model_fields.items())
            yield ""


def _trtexec() -> Iterator[str]:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(f"`{name.rstrip('=')}`" for name in names)

    yield "## trtexec's flags\n"
    yield "`optroute trtexec` refuses a flag that is on none of these lists. [Some differ](trtexec.md#what-differs).\n"
    yield from ("| For | Honoured |", "|---|---|", *(_row(use, listed(own.split())) for use, own in FLAGS.items()), "")
    for heading, fates in {"| Ignored | Why |": IGNORED, "| Refused | What to do instead |": REFUSED}.items():
        yield from (heading, "|---|---|")
        yield from (_row(listed(names), why) for why, names in groupby(fates, fates.__getitem__))
        yield ""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
