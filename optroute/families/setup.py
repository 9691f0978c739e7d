"""Making the families of a study, and letting them run the samples before the search."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from optroute import families
from optroute.accuracy.gate import AccuracyGate
from optroute.backends.family import KnobFamily
from optroute.units import format_duration
from optroute.workers.steps import on_this_host
from optroute.workload.types import Workload


def families_for(backend: str, workload: Workload | None, settings: Mapping[str, Any]) -> tuple[KnobFamily, ...]:
    return tuple(create(kind, workload, settings) for kind in families.registered() if backend in kind.backends)


def create(kind: type[KnobFamily], workload: Workload | None, settings: Mapping[str, Any]) -> KnobFamily:
    """A family gets only the settings that its `create` names."""
    names = inspect.signature(kind.create).parameters.keys() & settings.keys()
    return kind.create(workload, **{name: settings[name] for name in names})


def identity_of(own: Sequence[KnobFamily]) -> dict[str, str]:
    """Stored studies have the keys of every backend's families."""
    by_kind = {type(family): family for family in own}
    every_family = (by_kind.get(kind) or kind() for kind in families.registered())
    return {name: value for family in every_family for name, value in family.identity().items()}


def analysed(
    own: Sequence[KnobFamily],
    workload: Workload,
    gate: AccuracyGate,
    seconds: float,
    earlier: Mapping[str, Any],
    tell: Callable[[str], None],
) -> Iterator[KnobFamily]:
    """Each family with what it learns in so many seconds, or has learnt `earlier`. The references must be written."""
    ends = time.monotonic() + seconds
    for family in own:
        if family.needs_analysis and type(family).__name__ in earlier:
            family = family.with_analysis(earlier[type(family).__name__])
        elif family.needs_analysis:
            tell(f"Measuring the model's parts on the samples, for at most {format_duration(seconds)}.")
            family, notes = on_this_host(partial(family.analysed, workload, gate, ends), "measuring the model's parts")
            for note in notes:
                tell(note)
        yield family


def analysis_of(own: Sequence[KnobFamily]) -> dict[str, Any]:
    return {type(family).__name__: found for family in own if (found := family.analysis())}
