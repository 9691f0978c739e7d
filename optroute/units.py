"""Durations and sizes, as people type and read them."""

from __future__ import annotations

import math
import re

from optroute.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SECONDS = {
    **dict.fromkeys(("us", "usec"), 1e-6),
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_LONGEST = 3650 * 86400.0


def parse_duration(duration: str | float) -> float:
    """Seconds from `90m`, `1.5h`, `1h 30m`, `01:30:00` or a bare number of seconds."""
    text = str(duration).strip().lower()
    seconds = math.nan
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    elif re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        seconds = float(clock[1]) * 3600 + float(clock[2]) * 60 + float(clock[3])
    elif len(text) < 80 and re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*)+", text):
        parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", text)
        seconds = sum(float(number) * _SECONDS.get(unit, math.nan) for number, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise InputError(f"{duration!r} is not a duration between zero and ten years. Write it like 45s, 90m or 1.5h.")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """A short form that `parse_duration` reads back."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h{minutes % 60:02d}m"


def parse_size(size: str | float) -> float:
    """Bytes from `512MiB`, `2 GB`, `1.5G` or a bare number. A lone letter is binary, as in trtexec."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(ib|i|b)?|b)?", str(size).strip().lower())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 512MiB or 2GB.")
    base = 1000 if match[3] == "b" else 1024
    return float(match[1]) * base ** ("kmgt".index(match[2]) + 1 if match[2] else 0)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"
