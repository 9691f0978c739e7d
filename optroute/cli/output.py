"""Lines and tables. Users' text is never read as markup or as terminal codes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from optroute.space import Route, Space
from optroute.text import change_words, printable

console = Console(markup=False, highlight=False, emoji=False)
_MOST_SHOWN = 8


def say(text: object, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a pipe or a file, each row is one whole line."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    if not console.is_terminal:
        widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
        for row in (headings, *cells):
            say("  ".join(map(str.ljust, row, widths)).rstrip())
        return
    drawn = Table(box=None, pad_edge=False)
    for heading in headings:
        drawn.add_column(Text(printable(heading)), overflow="fold")
    for row in cells:
        drawn.add_row(*map(Text, row))
    console.print(drawn)


def knob_table(space: Space) -> None:
    rows = (
        (knob.name, knob.default, _some(list(map(str, knob.values))), knob.help + " (numerics)" * knob.numerics)
        for knob in space
    )
    table(("Knob", "Default", "Values", "What it does"), rows)


def changes_text(changes: Route) -> str:
    return _some(change_words(changes)) or "the default route"


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return " ".join(items[:_MOST_SHOWN]) + more
