"""Which of the families' optional knobs a study searches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from optroute.backends.base import Description
from optroute.backends.family import Declaration, KnobFamily
from optroute.errors import InputError
from optroute.space import Knob, Route, Space, Value
from optroute.space.narrowing import narrowed
from optroute.text import suggestion


@dataclass(frozen=True)
class Selection:
    include: tuple[str, ...] = ()
    """Patterns of knobs to search that would otherwise stay out."""
    named: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The values that the user pins or wants tried first. Their knobs stay in, and an open domain gains them."""
    pinned: frozenset[str] = frozenset()
    cached: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The values that passed in a tuning cache. An open domain gains those that are still valid."""
    checks_accuracy: bool = True

    def describe(self, families: Sequence[KnobFamily], config: Any) -> Description:
        """All that the families declare, in their order, less the knobs that are left out."""
        declared = _weighed([family.declare(config, self) for family in families])
        optional = {knob.name: knob for each in declared for knob in each.optional}
        listed = {name for each in declared for name in each.listed}
        asked = {*listed, *self.named, *(name for pattern in self.include for name in _matching(pattern, optional))}
        unsafe = {name for each in declared for name in each.unsafe} - asked
        unchecked = (
            set() if self.checks_accuracy else {name for name, knob in optional.items() if knob.numerics} - asked
        )
        left_out = set(optional) - asked if listed else unsafe | unchecked
        self._refuse_numerics([knob for name, knob in optional.items() if name not in left_out])
        notes = [note for each in declared for note in each.notes]
        if unsafe and not listed:
            notes.append(
                "These knobs can give wrong results, so they are searched only if --include names them: "
                + " ".join(sorted(unsafe))
            )
        if unchecked and not listed:
            notes.append(
                "Accuracy is not checked, so these knobs, which change the outputs, are not searched: "
                + " ".join(sorted(unchecked))
            )
        knobs = [knob for each in declared for knob in (*each.optional, *each.knobs)]
        space = Space(knobs, forbid=(combination for each in declared for combination in each.forbid))
        return Description(
            _without(space, left_out),
            environment={name: value for each in declared for name, value in each.environment.items()},
            base={name: value for each in declared for name, value in each.base.items()},
            first=tuple(route for each in declared for route in each.first),
            guesses=(*_on_bases(declared), *(route for each in declared for route in each.guesses)),
            cheap=tuple(route for each in declared for route in each.cheap),
            notes=tuple(notes),
            absent=tuple(name for each in declared for name in each.absent),
            warnings=tuple(warning for each in declared for warning in each.warnings),
        )

    def _refuse_numerics(self, chosen: list[Knob]) -> None:
        moving = [
            knob.name for knob in chosen if knob.numerics and len(knob.values) > 1 and knob.name not in self.pinned
        ]
        if moving and not self.checks_accuracy:
            raise InputError(
                f"{moving[0]} can change the outputs, so it is searched only behind the accuracy check, which is off. "
                "Leave out --check-against=nothing, or give the knob one value with --pin."
            )


def _on_bases(declared: list[Declaration]) -> Iterator[Route]:
    for leader in (each for each in declared if each.base):
        others = (each for each in declared if each is not leader)
        yield from ({**route, **leader.base} for each in others for route in (*each.first, *each.guesses))


def _weighed(declared: list[Declaration]) -> list[Declaration]:
    scales = [math.prod(other.prior_of_others for other in declared if other is not each) for each in declared]
    return [
        replace(each, optional=[knob.replace(prior=knob.prior * scale) for knob in each.optional])
        for each, scale in zip(declared, scales, strict=True)
    ]


def _without(space: Space, left_out: set[str]) -> Space:
    """A knob that is left out has its default, which decides its part of a forbidden combination."""
    combinations = (
        narrowed(space, {name: space[name].default for name in left_out}).forbid if left_out else space.forbid
    )
    return Space(
        (knob for knob in space if knob.name not in left_out),
        forbid=(
            {name: values for name, values in combination.items() if name not in left_out}
            for combination in combinations
        ),
    )


def _matching(pattern: str, optional: Mapping[str, Knob]) -> list[str]:
    names = [name for name in optional if fnmatchcase(name, pattern)]
    if optional and not names:
        raise InputError(f"No knob matches --include {pattern!r}. {suggestion(pattern, optional)}")
    return names


def values_in(routes: Iterable[Route]) -> dict[str, tuple[Value, ...]]:
    values: dict[str, tuple[Value, ...]] = {}
    for name, value in dict.fromkeys(item for route in routes for item in route.items()):
        values[name] = (*values.get(name, ()), value)
    return values
