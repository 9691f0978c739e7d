"""HTML from the templates. Every value is escaped, and a page may load and run nothing."""

from __future__ import annotations

import re
import shlex
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from optroute.report.wording import number, shortened
from optroute.text import counted, printable
from optroute.units import format_duration
from optroute.version import VERSION

if TYPE_CHECKING:
    from optroute.report.chart import Chart


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(version=VERSION, **values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("optroute.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "duration": format_duration,
        "inline": _inline,
        "number": number,
        "shell": lambda words: shlex.join(map(str, words)),
        "shortened": shortened,
    }
    return environment


def _inline(chart: Chart, description: str) -> Markup:
    """Matplotlib has escaped the text in it. The page sets its size."""
    opening, _, rest = chart.svg().partition(">")
    opening = re.sub(r' (width|height|xmlns|xmlns:xlink)="[^"]*"', "", opening)
    return Markup(opening) + Markup(' role="img" aria-label="{}">').format(description) + Markup(rest)
