"""Files of labels, as people save them. No message quotes a label."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from optroute.errors import InputError
from optroute.files import read_text
from optroute.workload.samples.formats import read_npy
from optroute.workload.samples.labels import Labels, as_labels
from optroute.workload.user_files import checked_size

_MAX_BYTES = 2**30
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\d+,00?")
_HEADING = re.compile(r"(# *)?(true[ _]?)?(labels?|targets?|class(es)?|y|gt)([ _]?(ids?|idx|index|true))?", re.I)
_Table = dict[int, list[str]]
"""The cells of each line that has any, by the line's number."""


def read_labels(path: Path) -> Labels:
    checked_size(path, "labels file")
    if path.suffix.lower() == ".npy":
        labels = as_labels(read_npy(path))
    else:
        labels = as_labels(_values(path, _column(path, _table(path))))
    if isinstance(labels, list):
        return labels
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    with np.errstate(invalid="ignore"):
        is_whole = labels.dtype.kind in "iuf" and np.array_equal(labels, labels.astype(np.int64))
    return labels.astype(np.int64) if is_whole else labels


def _table(path: Path) -> _Table:
    text = re.sub(" +$", "", read_text(path, "labels file", _MAX_BYTES), flags=re.MULTILINE)
    words = re.findall(r"[^\s,;\[\]]+", text)
    if ("\n" not in text.strip() or text.startswith("[")) and all(map(_NUMBER.fullmatch, words)):  # A printed list.
        return {number: [word] for number, word in enumerate(words, 1)}
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    for delimiter in "\t;,|" if is_csv else "\t;, ":
        table = _split(path, text, delimiter)
        widths = Counter(map(len, table.values()))
        # In plain text, a comma or a space may be part of a label, so only a column of numbers makes a table.
        fitting = [row for row in table.values() if len(row) > 1 and (is_csv or _NUMBER.fullmatch(row[-1]))]
        if 2 * len(fitting) > len(table) and (is_csv or 2 * widths.most_common(1)[0][1] > len(table)):
            return table
    if is_csv:
        return _split(path, text, "\t")
    return {number: [line.strip()] for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def _split(path: Path, text: str, delimiter: str, **dialect: Any) -> _Table:
    is_strict = delimiter == "\t" and not dialect
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=is_strict, **dialect)
    try:
        rows = {reader.line_num: [cell.strip() for cell in row] for row in reader}  # noqa: B035
    except csv.Error as error:
        if is_strict:  # Many TSV files quote nothing, so a quote there is part of a text.
            return _split(path, text, delimiter, quoting=csv.QUOTE_NONE)
        raise InputError(f"Line {reader.line_num:,} of {path} cannot be read: {error}. Check its quotes.") from None
    return {number: row for number, row in rows.items() if any(row)}


def _column(path: Path, table: _Table) -> dict[int, str]:
    """The one with a heading such as `label`, or else the only one that is neither an index nor names."""
    for number, row in list(table.items())[:5]:  # A title may stand above the header.
        named = [at for at, cell in enumerate(row) if _HEADING.fullmatch(cell)]
        # A class may be called `y` or `target` too, but a header has no number and does not come again.
        if len(named) == 1 and not _has_number(row) and list(table.values()).count(row) == 1:
            return {line: "".join(cells[named[0] :][:1]) for line, cells in table.items() if line > number}
    rows = list(table.values())
    if rows[1:] and (not rows[0][0] or (_has_number(rows[1]) and not _has_number(rows[0]))):
        table = dict(list(table.items())[1:])
    width = max(map(len, table.values()), default=1)
    columns = [{line: "".join(row[at : at + 1]) for line, row in table.items()} for at in range(width)]
    columns = [column for column in columns if any(column.values())] or columns
    counts = [[str(number + start) for number in range(len(table))] for start in (0, 1)]
    if columns[1:] and (list(columns[0].values()) in counts or rows[0][0].lower() in ("", "id", "idx", "index")):
        del columns[0]
    if len(columns) == 2:
        columns = [column for column in columns if not _are_names(list(column.values()))] or columns
    if columns[1:]:
        raise InputError(
            f"{path} has several columns that could be the labels. Add a header that calls one `label`, or if each "
            "row has several values, save them as .npy."
        )
    return columns[0]


def _are_names(cells: list[str]) -> bool:
    """Unlike classes, the names of files and the texts of samples seldom repeat."""
    return not _has_number(cells) and len(set(cells)) > 0.9 * len(cells)


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _values(path: Path, cells: dict[int, str]) -> list[float] | list[str]:
    if empty := [line for line, cell in cells.items() if not cell]:
        raise InputError(f"Line {empty[0]:,} of {path} has no label. Give it one.")
    others = [line for line, cell in cells.items() if not _NUMBER.fullmatch(cell)]
    if not others:
        return [float(cell.replace(",", ".")) for cell in cells.values()]
    if 2 * len(others) <= len(cells):
        raise InputError(f"Line {others[0]:,} of {path} has no number, and most lines do. Correct or remove it.")
    return list(cells.values())
