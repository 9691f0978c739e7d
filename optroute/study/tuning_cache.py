"""trtexec's tuning cache: JSON Lines, with a header and then a row for each trial."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.files import read_text, to_json, write_atomically
from optroute.space import Route, Value
from optroute.space.expression import route_of

Row = dict[str, Any]
OTHER_KNOBS = "other_knobs"
"""A key of our own in a row, for the changed knobs that are no part of the build route."""

_MOST_BYTES = 256 * 2**20


@dataclass(frozen=True)
class PastTrial:
    route: Route
    cost: float | None
    failure: str | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class TuningCache:
    header: dict[str, Any]
    rows: list[Row]
    unreadable: int = 0
    """How many lines were left out."""

    @classmethod
    def read(cls, path: Path) -> TuningCache:
        """A line that a kill tore is no trial, and nor is one with neither a time nor a failure."""
        lines = (line for line in read_text(path, "tuning cache", _MOST_BYTES).split("\n") if line.strip())
        header = _object(next(lines, ""))
        if not {"argv", "tuning_expr", "default_build_route"} & set(header):
            raise InputError(f"{path} does not start with the header of a trtexec tuning cache. Check the path.")
        found = [_object(line) for line in lines]
        rows = [row for row in found if isinstance(row.get("build_route"), str) and (_failure(row) or _time(row))]
        return cls(header, rows, len(found) - len(rows))

    def write(self, path: Path) -> None:
        write_atomically(path, "".join(f"{to_json(line)}\n" for line in (self.header, *self.rows)).encode())

    def past_trials(self) -> Iterable[PastTrial]:
        """Build-route values are text, as the file has them."""
        return map(_past_trial, self.rows)


def _object(line: str) -> dict[str, Any]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _past_trial(row: Row) -> PastTrial:
    others = row[OTHER_KNOBS] if isinstance(row.get(OTHER_KNOBS), dict) else {}
    route = {**route_of(row["build_route"]), **{k: v for k, v in others.items() if isinstance(v, Value)}}
    failure = _failure(row)
    return PastTrial(route, None if failure else _time(row), failure)


def _failure(row: Row) -> str | None:
    """trtexec gives a route that is not accurate a time, and tells it apart only by its message."""
    if row.get("crash"):
        return "crash"
    if row.get("error_message"):
        return "accuracy" if row.get("accuracy_loss") else "crash"
    return None


def _time(row: Row) -> float | None:
    with suppress(ValueError):
        if 0 < (time := float(str(row.get("gpu_time")))) < math.inf:
            return time
    return None


def cached_routes(path: Path | None) -> list[Route]:
    """The routes that passed, where `path` is a tuning cache."""
    cached = TuningCache.read(path).past_trials() if path and path.is_file() else ()
    return [old.route for old in cached if old.failure is None]
