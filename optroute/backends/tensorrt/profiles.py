"""The profile plan: one general profile that serves the whole range, and exact ones for common shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from optroute.errors import InputError
from optroute.space import Knob, Route
from optroute.space.space import Rule
from optroute.workload.shapes.resolve import format_shape
from optroute.workload.types import Served, Shapes, Workload

KNOB_PREFIX = "profile:"
_EXACT = f"{KNOB_PREFIX}exact:"
_TUNED_FOR = f"{KNOB_PREFIX}tuned_for"
_MOST_EXACT_CANDIDATES = 8


@dataclass(frozen=True)
class Profile:
    smallest: Shapes
    tuned_for: Shapes
    largest: Shapes

    def accepts(self, shapes: Shapes) -> bool:
        return all(self._accepts(name, shape) for name, shape in shapes.items())

    def to_json(self) -> dict[str, Any]:
        corners = {"min": self.smallest, "opt": self.tuned_for, "max": self.largest}
        return {corner: {name: list(shape) for name, shape in shapes.items()} for corner, shapes in corners.items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Profile:
        return cls(*({name: tuple(shape) for name, shape in data[corner].items()} for corner in ("min", "opt", "max")))

    def _accepts(self, name: str, shape: tuple[int, ...]) -> bool:
        low, high = self.smallest[name], self.largest[name]
        return len(shape) == len(low) and all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))


def profile_for(profiles: Sequence[Profile], shapes: Shapes) -> int:
    """The exact profile of these shapes if there is one, and else the general one, which comes first."""
    for index in reversed(range(len(profiles))):
        if profiles[index].accepts(shapes):
            return index
    general = profiles[0]
    name = next(name for name, shape in shapes.items() if not general.accepts({name: shape}))
    raise InputError(
        f"Input {name!r} is {format_shape(shapes[name])}, and the engine accepts "
        f"{format_shape(general.smallest[name])} to {format_shape(general.largest[name])}. Tune for a wider range."
    )


def plan(workload: Workload, route: Route) -> list[Profile]:
    anchors = _anchors(workload)
    general = Profile(
        workload.smallest, anchors.get(str(route.get(_TUNED_FOR)), workload.traffic[0].shapes), workload.largest
    )
    exact = (served.shapes for served in workload.traffic if route.get(_EXACT + served.label))
    return [general, *(Profile(shapes, shapes, shapes) for shapes in exact)]


def knobs(workload: Workload, most_profiles: int | None) -> list[Knob]:
    if most_profiles is None or workload.smallest == workload.largest:
        return []
    tuned_for = Knob(
        _TUNED_FOR, _anchors(workload), help="The shape that the general profile favours", group="profiles"
    )
    return [tuned_for] + [
        Knob(_EXACT + served.label, [False, True], help="A profile for this shape alone", prior=4, group="profiles")
        for served in _candidates(workload, most_profiles)
    ]


def rules(workload: Workload, most_profiles: int | None) -> list[Rule]:
    """No more exact profiles than leave room for the general one."""
    names = [_EXACT + served.label for served in _candidates(workload, most_profiles)]
    return [dict.fromkeys(too_many, True) for too_many in combinations(names, most_profiles)] if most_profiles else []


def first_routes(workload: Workload, most_profiles: int | None) -> list[Route]:
    """Exact profiles for the heaviest shapes."""
    heaviest = _candidates(workload, most_profiles)[: (most_profiles or 1) - 1]
    return [{_EXACT + served.label: True for served in heaviest}] if heaviest else []


def _candidates(workload: Workload, most_profiles: int | None) -> Sequence[Served]:
    dynamic = workload.smallest != workload.largest
    return workload.traffic[:_MOST_EXACT_CANDIDATES] if dynamic and (most_profiles or 0) > 1 else ()


def _anchors(workload: Workload) -> dict[str, Shapes]:
    anchors = {served.label: served.shapes for served in workload.traffic[:_MOST_EXACT_CANDIDATES]}
    return anchors if workload.largest in anchors.values() else {**anchors, "largest": workload.largest}
