"""Reading the last line of a run."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress

from optroute.errors import AccuracyFailed, Crashed
from optroute.objective import BARE

_SHOWN = 80


def read_metrics(line: str, masked: Callable[[str], str] = str) -> dict[str, float]:
    """A number, or the numbers of a JSON object. `"accurate": false` in it fails the route."""
    with suppress(ValueError):
        return {BARE: float(line)}
    try:
        reported = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        reported = None
    if isinstance(reported, dict):
        if reported.get("accurate", True) not in (True, 1):
            raise AccuracyFailed("the run reports that its results are not accurate")
        if metrics := {name: value for name, value in reported.items() if isinstance(value, float)}:
            return metrics
    said = f"is {masked(line)[:_SHOWN]!r}" if line else "is missing"
    raise Crashed(f"the run's last line {said}, and must be a number or a JSON object of metrics")
