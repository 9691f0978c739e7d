"""The publicly known knobs of TensorRT's compiler, for the versions that have no catalogue of their own."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from optroute.space.catalogue import UNSET, Option


@dataclass(frozen=True)
class PublicKnob:
    option: Option
    values: tuple[str, ...]
    """Those worth trying. An integer knob takes others too."""
    usual: str
    """The default of TensorRT 11.3, where it is known. Other versions mostly agree."""


@cache
def public_knobs() -> dict[str, PublicKnob]:
    knobs = {}
    for row in csv.DictReader(files(__package__).joinpath("public_knobs.csv").read_text("utf-8").splitlines()):
        domain = "int" if row["domain"] == "int" else f"[{row['values']}]"
        option = Option(row["name"], domain, UNSET, row["description"])
        knobs[option.name] = PublicKnob(option, tuple(row["values"].split("|")), row["usual"])
    return knobs
