"""What measurements on other models say of a knob. docs/build-routes.md gives the source of the table."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from optroute.families.build_routes.public import read_table

HELPED, UNKNOWN, IDLE, HARMED = 6.0, 1.0, 0.5, 0.2
Effects = Mapping[str, Mapping[str, str]]
"""Effects by token and then by model: `gain`, `loss`, `none`, or empty where the builds did not tell."""


@cache
def measured_effects() -> Effects:
    return {row.pop("token"): row for row in read_table("measured_effects.csv")}


def prior_of(name: str, effects: Effects) -> float:
    seen = {effect for token in effects if token.startswith(f"{name}=") for effect in effects[token].values()}
    if "gain" in seen:
        return HELPED
    if "loss" in seen:
        return HARMED
    return IDLE if seen == {"none"} else UNKNOWN


def tokens_that_helped(effects: Effects) -> list[str]:
    return [token for token, by_model in effects.items() if "gain" in by_model.values()]
