"""The file of a prior: what one change did in one study, a line each."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.files import read_text

SHIPPED = Path(__file__).with_name("findings.csv")
_COLUMNS = ("model", "holds", "knob", "value", "gain", "loss")


@dataclass(frozen=True)
class Finding:
    model: str
    holds: frozenset[str] | None
    """None where the graph is not known."""
    knob: str
    value: str
    gain: float
    """The chance that the value made this model faster. `loss` is the chance that it made it slower, or fail."""
    loss: float


def read_findings(path: Path = SHIPPED) -> list[Finding]:
    rows, findings = csv.DictReader(read_text(path, "prior").splitlines(), restval=""), []
    try:
        for row in rows:
            model, holds, knob, value, gain, loss = (row[column] for column in _COLUMNS)
            if not (0 <= float(gain) <= 1 and 0 <= float(loss) <= 1):
                raise ValueError
            findings.append(Finding(model, frozenset(holds.split()) or None, knob, value, float(gain), float(loss)))
    except (KeyError, ValueError, csv.Error):
        findings = []
    if not findings:
        raise InputError(
            f"The prior {path} needs rows of {','.join(_COLUMNS)}, the last two from 0 to 1, and line {rows.line_num} "
            "is not one. scripts/make_prior.py writes such a file."
        )
    return findings


def write_findings(findings: Iterable[Finding], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for each in findings:
            holds = " ".join(sorted(each.holds or ()))
            writer.writerow([each.model, holds, each.knob, each.value, f"{each.gain:.2g}", f"{each.loss:.2g}"])
