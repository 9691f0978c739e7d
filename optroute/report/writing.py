"""The files of a report."""

from __future__ import annotations

import os
import re
from pathlib import Path

from optroute.errors import InputError
from optroute.files import absolute, write_atomically
from optroute.report.study_page import study_page
from optroute.report.table import KNOB, METRIC, SPACE_KEY, as_csv, as_parquet, trials_table
from optroute.report.view import View
from optroute.study.result import Result
from optroute.study.storage.reader import StoredStudy

_SIGNATURES = {".html": b"<footer>Written by optroute ", ".parquet": SPACE_KEY}
_OWN_COLUMNS = re.compile(rf',"?({re.escape(METRIC)}|{re.escape(KNOB)})|\n'.encode())
"""Where the columns end that every table of one kind has."""


def write_report(study: str | Path | Result, out: str | Path | None = None, *, csv: bool = False) -> list[Path]:
    """Write `report.html` and `trials.parquet` into the study's folder, or into `out`. Gives the files written."""
    folder = study.folder if isinstance(study, Result) else study
    if folder is None:
        raise InputError("A report is made from a study's folder. Give minimize one, with study=FOLDER.")
    stored = StoredStudy(folder)
    view = View.of(stored)
    table = trials_table(view)
    files = {"report.html": study_page(stored, view).encode(), "trials.parquet": as_parquet(table, view)}
    if csv:
        files["trials.csv"] = as_csv(table)
    return write_files(stored.folder.path if out is None else Path(out), files)


def write_files(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """An earlier report's files are replaced, and no others."""
    folder = absolute(folder)
    try:
        if taken := [name for name, content in files.items() if not _is_free(folder / name, content)]:
            raise InputError(
                f"{folder / taken[0]} was not written by optroute, and would be overwritten. "
                "Move it, or give another folder with --out."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give another folder with --out.") from error
    return [folder / name for name in files]


def _is_free(file: Path, content: bytes) -> bool:
    if not file.is_file():
        return not os.path.lexists(file)
    if signature := _SIGNATURES.get(file.suffix):
        return signature in file.read_bytes()
    with file.open("rb") as table:
        return _OWN_COLUMNS.split(table.readline())[0] == _OWN_COLUMNS.split(content, maxsplit=1)[0]
