"""Make the prior of TensorRT's knobs from the tables in studies/, and from any studies of your own.

    python -m scripts.make_prior                            writes the prior that optroute ships
    python -m scripts.make_prior STUDY... --out prior.csv   adds yours, for `optroute tune --prior prior.csv`

A STUDY is a study's folder or its table of trials. What its graph holds is read from the model, if that is still where
the study found it.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from optroute.errors import InputError
from optroute.families.prior.findings import SHIPPED, Finding, write_findings
from optroute.families.prior.holdings import held_by
from scripts.recorded_studies import OPERATORS, STUDIES, RecordedStudy, known_operators, shipped_studies

_GAIN, _LOSS = math.log(1 / 1.02), math.log(1.05)
"""Smaller effects are within what two builds of one route differ by."""


def findings_of(studies: Iterable[RecordedStudy]) -> list[Finding]:
    found = [
        Finding(study.model, _holds(study.operators), knob, str(value), (draws < _GAIN).mean(), (draws > _LOSS).mean())
        for study in studies
        for (knob, value), draws in study.effects.items()
    ]
    return [*found, *_of_random_routes()]


def _of_random_routes() -> Iterator[Finding]:
    """Of those builds only the verdicts were kept. studies/prior/README.md gives their source."""
    operators = known_operators()
    for row in csv.DictReader((STUDIES / "prior" / "route-effects.csv").read_text("utf-8").splitlines()):
        knob, _, value = row.pop("token").partition("=")
        for model, verdict in row.items():
            if verdict:
                yield Finding(model, _holds(operators.get(model)), knob, value, verdict == "gain", verdict == "loss")


def _holds(operators: frozenset[str] | None) -> frozenset[str] | None:
    return held_by(operators) if operators else None


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", type=Path, metavar="STUDY")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    given = parser.parse_args(arguments)
    if given.studies and given.out == SHIPPED:
        parser.error("a prior with your own studies needs a file of its own, so give --out")
    try:
        studies = [*map(RecordedStudy.read, given.studies), *shipped_studies()]
    except InputError as error:
        parser.error(str(error))
    for study in studies:
        graph = " ".join(sorted(_holds(study.operators) or ["not known, since the model is not there"]))
        print(f"{study.name}: {len(study.table.answers)} routes, {len(study.effects)} changes judged. Graph: {graph}")
    write_findings(findings_of(studies), given.out)
    if given.out == SHIPPED:
        operators = known_operators() | {study.model: study.operators for study in studies if study.operators}
        texts = {model: " ".join(sorted(own)) for model, own in sorted(operators.items())}
        OPERATORS.write_text(json.dumps(texts, indent=2) + "\n", "utf-8")
    print(f"Wrote {given.out}")


if __name__ == "__main__":
    main(sys.argv[1:])
