"""Write docs/options.md from the commands' own options: python scripts/options_page.py"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from optroute.cli.app import make_app
from optroute.cli.help import options_of, spelling, usage
from optroute.settings import SECTIONS, flag_of

PAGE = Path(__file__).parents[1] / "docs" / "options.md"
OPENING = """\
# Options

`python scripts/options_page.py` writes this page from the code. `optroute COMMAND -h` prints the same descriptions.

## Settings

Each setting is a flag of `optroute tune`, a key of a [study file](study-files.md) and a keyword of `optroute.tune`. The
keyword is the key, and `from` is spelt `from_`.
"""


def page() -> str:
    group: Any = typer.main.get_command(make_app([]))
    options = {
        name: {option.opts[0]: option for option in options_of(command, typer.Context(command))}
        for name, command in group.commands.items()
    }
    lines = [OPENING, *_settings(options["tune"]), "## Commands\n"]
    for name, command in group.commands.items():
        lines += [f"### {name}\n", f"`optroute {name} {usage(command, typer.Context(command))}`\n", f"{command.help}\n"]
        if own := [option for flag, option in options[name].items() if flag != "-h" and not option.rich_help_panel]:
            lines += ["| Flag | Meaning |", "|---|---|", *(_row(f"`{spelling(o)}`", o.help) for o in own), ""]
        if taken := [f"`{flag}`" for flag, option in options[name].items() if option.rich_help_panel]:
            lines.append("It takes every setting.\n" if name == "tune" else f"It also takes {', '.join(taken)}.\n")
    return "\n".join(lines)


def _settings(options: dict[str, Any]) -> Iterator[str]:
    for section in filter(lambda section: section.title, SECTIONS):
        yield from (f"### {section.title}\n", f"| Flag | Key of `[{section.table}]` | Meaning |", "|---|---|---|")
        for field in section.model_fields:
            if (option := options.get(flag_of(field))) and section.model_fields[field].json_schema_extra:
                yield _row(f"`{spelling(option)}`", f"`{field.rstrip('_')}`", option.help)
        yield ""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
