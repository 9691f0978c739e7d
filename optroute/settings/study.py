"""How long a study runs, what it optimises, what it searches and on which devices."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from optroute import samplers
from optroute.errors import InputError
from optroute.settings.fields import Count, Duration, File, Section, Texts, Whole, Words, listed, option
from optroute.space import Value

if TYPE_CHECKING:
    from optroute.workers.place import Place


def _speedup(target: Any) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*[xX×]?", str(target).strip())
    if not match or float(match[1]) <= 1:
        raise InputError(f"{target!r} is not a speed-up above 1. Write it like 1.2x.")
    return float(match[1])


def _share(gain: Any) -> float:
    """`2%`, `1.02x` or `0.02`. A bare number of 1 or more could mean either of the first two."""
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*([%x×]?)", str(gain).strip().lower())
    if match:
        number, unit = float(match[1]), match[2]
        if unit == "%" or (number >= 1) == bool(unit):
            return round({"%": number / 100, "": number}.get(unit, number - 1), 12)
    raise InputError(f"Cannot read {gain!r} as a gain. Write it like 2% or 1.02x, or give 0 to accept any gain.")


Gain = Annotated[float, BeforeValidator(_share), PlainSerializer(lambda share: f"{100 * share:.12g}%")]


def _assignments(route: Any) -> Any:
    """`a=1,b=2` or `a=1 b=2` as a mapping."""
    if not isinstance(route, str):
        return dict(route) if isinstance(route, Mapping) else route
    parts = [part.partition("=") for part in re.split(r"[,\s]+(?=[^,\s=]+=)", route.strip())]
    if not all(name and sign for name, sign, _ in parts):
        raise InputError(f"Cannot read {route!r}. Write it like KNOB=VALUE or KNOB=VALUE,OTHER=VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _each(routes: Any) -> list[Any]:
    return [_assignments(route) for route in listed(routes)]


def _merged(routes: Any) -> Any:
    parts = _each(routes)
    return {k: v for part in parts for k, v in part.items()} if all(isinstance(p, dict) for p in parts) else routes


class BudgetSettings(Section):
    table = "study"
    title = "Budget"

    budget: Duration | None = option(None, "GPU time in all: elapsed time multiplied by the devices held.", "2h")
    trials: Count | None = option(None, "Finished trials in all, the default and failures included.", "N")
    deadline: Duration | None = option(None, "Wall time for this run, confirmation included.", "4h")
    trial_timeout: Duration | None = option(None, "For one build or run. Otherwise ten times the default's.", "10m")
    patience: Count | None = option(None, "End the search after so many trials without a better one.", "N")
    target: Annotated[float, BeforeValidator(_speedup)] | None = option(
        None, "End the search at this speed-up.", "1.2x"
    )
    jobs: Count | None = option(None, "Builds at once on each device. Otherwise found by measuring.", "N")


class SearchSettings(Section):
    table = "study"
    title = "Search"

    sampler: Annotated[str, AfterValidator(samplers.check_name)] = option(
        samplers.DEFAULT, f"One of {', '.join(samplers.NAMES)}.", "NAME"
    )
    seed: Whole | None = option(None, "Makes the sampler repeat its choices.", "N")
    objective: Texts = option([], "A metric or a weighted sum. Several give a Pareto front.", "latency")
    limit: Texts = option([], "A bound that an eligible route must keep.", "memory<=2GiB")
    min_gain: Gain | None = option(
        None, "The least gain worth leaving the default for. Otherwise 1%, or 0 if results repeat exactly.", "1%"
    )
    pin: Annotated[dict[str, Value], BeforeValidator(_merged)] = option({}, "Hold a knob at one value.", "KNOB=VALUE")
    exclude: Texts = option([], "Leave the matching knobs at their defaults.", "PATTERN")
    forbid: Annotated[list[dict[str, Value | list[Value]]], BeforeValidator(_each)] = option(
        [], "Never try this combination.", "A=1,B=2"
    )
    first: Annotated[list[dict[str, Value]], BeforeValidator(_each)] = option([], "Try this route early.", "A=1,B=2")
    from_: File | None = option(None, "Start from what an older study, or a trtexec tuning cache, knows.", "OLD")


def _cluster(address: str) -> str:
    """Empty for none."""
    if not re.fullmatch(r"|none|auto|(ray://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise InputError(f"{address!r} is not the address of a Ray cluster. Give HOST:PORT, auto or none.")
    return "" if address == "none" else address


class DeviceSettings(Section):
    table = "study"
    title = "Devices"

    devices: Words = option([], "The GPUs to use, counted within CUDA_VISIBLE_DEVICES. Otherwise the first.", "0,1")
    ray: Annotated[str, AfterValidator(_cluster)] = option(
        "", "Run trials on this Ray cluster: HOST:PORT, auto, or none to leave it.", "ADDRESS"
    )

    def place(self) -> Place:
        from optroute.workers.place import Place  # `--help` can do without the workers.

        return Place(self.devices, self.ray)
