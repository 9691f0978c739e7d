"""A study's trials as a DataFrame, as Parquet and as CSV."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from optroute.files import to_json
from optroute.report.view import Source, View
from optroute.space import Knob, Value
from optroute.study import ranking
from optroute.text import printable

KNOB, METRIC = "knob.", "metric."
SPACE_KEY = b"optroute.space"
"""Where a Parquet file's metadata holds the knobs, with their order, defaults and priors."""

_FORMULA = re.compile(r"['\s]*[-=+@]|'*[\t\n]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def trials_table(study: Source) -> pd.DataFrame:
    """One row for each trial, the default first, with a column `knob.NAME` for each knob."""
    view = View.of(study)
    trials = view.trials
    columns: dict[str, Any] = {"trial": pd.Series([trial.number for trial in trials], dtype="int64")}
    for goal in range(len(view.objective.goals)):
        name = f"value_{goal + 1}" if goal else "value"
        columns[name] = _numbers([trial.values[goal] if trial.values else None for trial in trials])
    columns |= {
        "cost": _numbers([trial.costs[0] if trial.costs else None for trial in trials]),
        "speedup": _numbers([ranking.gain(view.default, trial) for trial in trials]),
        "failure": _texts([trial.failure for trial in trials]),
        "message": _texts([trial.message for trial in trials]),
        "build_seconds": _numbers([trial.build_seconds for trial in trials]).round(6),
        "measure_seconds": _numbers([trial.measure_seconds for trial in trials]).round(6),
        "spent_seconds": _numbers([trial.spent for trial in trials]).round(6),
        "device": _texts([trial.device for trial in trials]),
        "same_as": pd.Series([trial.same_as for trial in trials], dtype="Int64"),
    }
    for name in dict.fromkeys(name for trial in trials for name in trial.metrics):
        columns[METRIC + _encodable(name)] = _numbers([trial.metrics.get(name) for trial in trials])
    for position, knob in enumerate(view.space):
        cells = pd.Series(cells_of(knob)).take([trial.key[position] for trial in trials])
        columns[column_of(knob)] = cells.reset_index(drop=True)
    return pd.DataFrame(columns)


def column_of(knob: Knob) -> str:
    return KNOB + _encodable(knob.name)


def cells_of(knob: Knob) -> list[Value]:
    """A knob's values as its column holds them. A column has one type, so values of several become text."""
    kinds = {type(value) for value in knob.values}
    if kinds <= {int, float} or kinds == {bool}:
        largest = 2**63 if kinds == {int} else 2**53
        if all(abs(value) < largest for value in knob.values if isinstance(value, int)):
            return list(knob.values)
    texts: list[Value] = [_encodable(str(value)) for value in knob.values]
    return texts if len(set(texts)) == len(texts) else list(map(ascii, knob.values))


def as_parquet(table: pd.DataFrame, view: View) -> bytes:
    arrow, file = pa.Table.from_pandas(table, preserve_index=False), io.BytesIO()
    metadata = {**arrow.schema.metadata, SPACE_KEY: to_json(view.space.to_json()).encode()}
    pq.write_table(arrow.replace_schema_metadata(metadata), file, compression="zstd")
    return file.getvalue()


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    guarded = {
        printable(name): column
        if pd.api.types.is_numeric_dtype(column)
        else column.map({text: _guarded(text) for text in column.dropna().unique()})
        for name, column in table.items()
    }
    return pd.DataFrame(guarded).to_csv(index=False, lineterminator="\n").encode()


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guarded(text: str) -> str:
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def _numbers(values: Sequence[float | None]) -> pd.Series:
    return pd.Series(values, dtype="float64")


def _texts(values: Sequence[str | None]) -> pd.Series:
    return pd.Series([_encodable(value) if value else None for value in values], dtype="string")


def _encodable(text: str) -> str:
    """A file name or a log may hold lone surrogates, which Arrow refuses."""
    return text.encode(errors="backslashreplace").decode()
