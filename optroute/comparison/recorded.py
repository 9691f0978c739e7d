"""A table of recorded trials, as a problem to replay."""

from __future__ import annotations

import csv
import gzip
import io
import json
import math
import operator
import random
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from optroute.comparison.replay import Answer
from optroute.errors import InputError
from optroute.files import read_text
from optroute.report.table import KNOB, SPACE_KEY, cells_of, column_of, unguarded
from optroute.space import Key, Knob, Space, Value
from optroute.text import counted

SUFFIXES = (".csv", ".gz", ".parquet")
_LARGEST = 256 * 2**20
_CURE = "`optroute report DIR --csv` writes tables that can be replayed."
_SPARSE = 0.1


class RecordedSpace(Space):
    """A space that allows only the routes of a table."""

    def __init__(self, knobs: Iterable[Knob], keys: Iterable[Key], seed: int) -> None:
        # The order of the rows would give away what the sampler that recorded them had learnt.
        shuffled = sorted(keys)
        random.Random(seed).shuffle(shuffled)
        self._keys = dict.fromkeys(shuffled)
        super().__init__(knobs)

    def allows(self, key: Key) -> bool:
        return key in self._keys

    def allowed_keys(self, choices: Sequence[Sequence[int]] | None = None) -> Iterator[Key]:
        """Shuffled, unless a sweep asks for some in its order."""
        if choices is None:
            return iter(self._keys)
        return iter(sorted(key for key in self._keys if all(map(operator.contains, choices, key))))


class Recorded:
    def __init__(self, source: Path | pd.DataFrame) -> None:
        self.name = source.name if isinstance(source, Path) else "the table"
        table, known = _read(source) if isinstance(source, Path) else (source.reset_index(drop=True), {})
        self._table = table = self._checked(table)
        columns = [_knob(name, table[name], known.get(name)) for name in table if str(name).startswith(KNOB)]
        self.is_gpu_time = "device" not in table or "cpu" not in set(table["device"].dropna())
        self._knobs = [knob for knob, _ in columns]
        self.answers: dict[Key, Answer] = {}
        for key, answer in zip(zip(*(indices for _, indices in columns), strict=True), self._answers(), strict=True):
            self.answers.setdefault(key, answer)
        self.best = min((answer.cost for answer in self.answers.values() if answer.cost is not None), default=None)

    def space(self, seed: int) -> Space:
        return RecordedSpace(self._knobs, self.answers, seed)

    def notes(self) -> list[str]:
        held, size = len(self.answers), self.space(0).size
        notes = []
        if repeats := len(self._table) - held:
            notes.append(f"Left out: {counted(repeats, 'row')} with the route of an earlier row.")
        if held < size:
            whole = f"{size:,}" if size < 10**9 else f"over 10^{int(math.log10(size))}"
            notes.append(f"The table holds {held:,} of {whole} combinations of its values. No other is ever tried.")
        if held / size < _SPARSE:
            notes.append(
                "With so few, a sampler seldom gets the route that it wants and takes a recorded one at random, "
                "so this says little about the samplers. Record a smaller space whole, with `--sampler full`."
            )
        return notes

    def _checked(self, table: pd.DataFrame) -> pd.DataFrame:
        needed = {
            f"{KNOB}NAME for each knob": any(str(name).startswith(KNOB) for name in table),
            "value": "value" in table or "cost" in table,
            "build_seconds": "build_seconds" in table,
        }
        if missing := [name for name, found in needed.items() if not found]:
            raise InputError(f"There is no column {missing[0]} in {self.name}. {_CURE}")
        if table.columns.has_duplicates:
            twice = table.columns[table.columns.duplicated()][0]
            raise InputError(f"There are two columns {twice!r} in {self.name}. Remove one.")
        if table.empty:
            raise InputError(f"There are no trials in {self.name}. {_CURE}")
        # A table that has been sorted by its values still starts from its default.
        return table.loc[self._numbers(table, "trial").sort_values(kind="stable").index]

    def _answers(self) -> Iterator[Answer]:
        table = self._table
        costs = self._numbers(table, "cost" if "cost" in table else "value")
        build, measure = self._numbers(table, "build_seconds"), self._numbers(table, "measure_seconds").fillna(0)
        seconds = build + measure
        if (wrong := ~((build >= 0) & (measure >= 0) & (seconds < math.inf))).any():
            raise InputError(f"Row {wrong.idxmax() + 1} of {self.name} has no valid time. Give seconds, zero or more.")
        originals = self._numbers(table, "same_as").fillna(self._numbers(table, "trial"))
        causes = table["failure"].astype("string").fillna("").str.strip() if "failure" in table else [""] * len(table)
        for row, cost, cause, taken, original in zip(table.index, costs, causes, seconds, originals, strict=True):
            if cause and math.isfinite(cost):
                raise InputError(f"Row {row + 1} of {self.name} has a value and the failure {cause!r}. Empty one.")
            failure = None if math.isfinite(cost) else cause or "build"
            yield Answer(None if failure else cost, taken, failure, None if math.isnan(original) else original)

    def _numbers(self, table: pd.DataFrame, name: str) -> pd.Series:
        """NaN for an empty cell, and throughout where there is no such column."""
        cells = table.get(name, pd.Series(math.nan, table.index))
        parsed = []
        for row, cell in cells.items():
            try:
                parsed.append(math.nan if pd.isna(cell) or not str(cell).strip() else float(cell))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"Row {row + 1} of {self.name} has {repr(cell)[:40]} for {name}. Give a number, such as 1.5."
                ) from error
        return pd.Series(parsed, table.index)


def _read(path: Path) -> tuple[pd.DataFrame, dict[str, Knob]]:
    """The table, and the knob of each column where the file describes it."""
    try:
        if path.suffix.lower() != ".parquet":
            return _read_csv(path), {}
        with path.open("rb") as file:
            arrow = pq.ParquetFile(file).read()
        space = (arrow.schema.metadata or {}).get(SPACE_KEY)
        knobs = Space.from_json(json.loads(space)) if space else ()
        return arrow.to_pandas().reset_index(drop=True), {column_of(knob): knob for knob in knobs}
    except InputError:
        raise
    except (OSError, EOFError, ValueError, csv.Error, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read the table {path}: {error}. {_CURE}") from error


def _read_csv(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".gz":
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(_LARGEST + 1)
        if len(text) > _LARGEST:
            raise InputError(f"{path} unpacks to over {_LARGEST // 2**20} MiB. Check that it is the right file.")
    else:
        text = read_text(path, "table", _LARGEST)
    if first_knob := re.search(r"\bknob\.", text, re.IGNORECASE):  # A title may stand above the headings.
        text = text[text.rfind("\n", 0, first_knob.start()) + 1 :]
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    lines = ([cell.strip() for cell in line] for line in csv.reader(io.StringIO(text), delimiter=delimiter))
    names, *rows = list(filter(any, lines)) or [[]]
    for row, cells in enumerate(rows, 1):
        if len(cells) != len(names):
            raise InputError(f"Row {row} of {path} has {len(cells)} cells under {len(names)} headings. Correct it.")
    table = pd.DataFrame(rows, columns=list(map(_heading, names)), dtype=object)
    return table.apply(lambda cells: _typed(cells.map(unguarded)) if cells.name.startswith(KNOB) else cells)


def _heading(text: str) -> str:
    """A column's heading in lower case. Only a knob's own name keeps its case."""
    kind, dot, name = text.partition(".")
    return kind.lower().replace(" ", "_") + dot + name


def _typed(cells: pd.Series) -> pd.Series:
    """Numbers and switches get their types back, since a sampler may use their order."""
    texts = cells.unique()
    for parse in (int, float, lambda text: {"true": True, "false": False}[text.lower()]):
        with suppress(ValueError, KeyError, OverflowError):
            values: dict[str, Any] = {text: parse(text) for text in texts}
            if len(set(values.values())) == len(texts) and all(map(math.isfinite, values.values())):
                return cells.map(values)
    return cells


def _knob(name: str, column: pd.Series, known: Knob | None) -> tuple[Knob, Sequence[int]]:
    """The knob with the values that its column holds, and each row's position among them."""
    if column.isna().any():
        raise InputError(f"Row {column.isna().idxmax() + 1} has no value for {name!r}. Give every knob in every row.")
    cells: list[Value] = [cell if isinstance(cell, Value) else str(cell) for cell in column.tolist()]
    held = set(cells)
    if known and held <= set(cells_of(known)):
        values = [cell for cell in cells_of(known) if cell in held]
        knob = known.replace(values=values, default=cells[0])
    else:
        values = sorted(held, key=lambda value: (isinstance(value, str), value))
        knob = Knob(name.removeprefix(KNOB), values, cells[0])
    positions = {value: position for position, value in enumerate(values)}
    return knob, [positions[cell] for cell in cells]
