"""Numbers and names, as the plots and the pages write them."""

from __future__ import annotations

import textwrap

from optroute.text import printable


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e12 else f"{value + 0.0:,.{digits}g}"


def time_name(is_gpu_time: bool) -> str:
    return "GPU time" if is_gpu_time else "Device time"


def upright(label: str) -> str:
    """A label for a vertical axis, which has room for two short lines."""
    return textwrap.fill(shortened(label, 48), 28)


def shortened(text: object, longest: int) -> str:
    """On one line. The middle goes, since a knob's value is at the end."""
    line = " ".join(printable(text).split())
    return line if len(line) <= longest else f"{line[: longest // 2 - 1]}…{line[-(longest // 2) :]}"
