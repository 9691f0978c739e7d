"""trtexec's tuning cache: JSON Lines, with a header and then a row for each trial."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.files import read_text, to_json, write_atomically
from optroute.space import Value
from optroute.space.expression import route_of
from optroute.study.prior import Recollection

Row = dict[str, Any]
OTHER_KNOBS = "other_knobs"
"""A key of our own in a row, for the changed knobs that are no part of the build route."""

_MOST_BYTES = 256 * 2**20


@dataclass(frozen=True)
class TuningCache:
    header: dict[str, Any]
    rows: list[Row]

    @classmethod
    def read(cls, path: Path) -> TuningCache:
        """A line that a kill tore is no trial."""
        lines = (line for line in read_text(path, "tuning cache", _MOST_BYTES).split("\n") if line.strip())
        header = _object(next(lines, ""))
        if not {"argv", "tuning_expr", "default_build_route"} & set(header):
            raise InputError(f"{path} does not start with the header of a trtexec tuning cache. Check the path.")
        return cls(header, [row for row in map(_object, lines) if isinstance(row.get("build_route"), str)])

    def write(self, path: Path) -> None:
        write_atomically(path, "".join(f"{to_json(line)}\n" for line in (self.header, *self.rows)).encode())

    def recollections(self) -> Iterable[Recollection]:
        """Build-route values are text, as the file has them."""
        return map(_recollection, self.rows)


def _object(line: str) -> dict[str, Any]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _recollection(row: Row) -> Recollection:
    others = row[OTHER_KNOBS] if isinstance(row.get(OTHER_KNOBS), dict) else {}
    route = {**route_of(row["build_route"]), **{k: v for k, v in others.items() if isinstance(v, Value)}}
    time = row.get("gpu_time")
    if row.get("error_message") and not row.get("crash"):  # It has a time, and did not pass.
        return Recollection(route, None, "accuracy" if row.get("accuracy_loss") else "crash")
    if row.get("crash") or isinstance(time, bool) or not isinstance(time, int | float) or not 0 < time < 1e300:
        return Recollection(route, None, "crash")
    return Recollection(route, float(time))
