"""The user's restrictions on a space: pinned knobs, knobs left out and forbidden combinations."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from optroute.errors import InputError
from optroute.space.knob import Value
from optroute.space.space import Combination, Route, Space, as_values
from optroute.text import suggestion


def narrowed(
    space: Space,
    pin: Route,
    exclude: Iterable[str] = (),
    forbid: Iterable[Combination] = (),
    absent: Iterable[str] = (),
) -> Space:
    """A pinned knob keeps one value, in the default route too. A knob left out keeps its default.

    `absent` names the knobs that only other models have, which it is no mistake to leave out.
    """
    names = [*(knob.name for knob in space), *absent]
    excluded = (name for pattern in exclude for name in _matching(names, pattern))
    fixed = {name: space[name].default for name in excluded if name in space}
    fixed |= {name: space[name].values[space[name].find(value)] for name, value in pin.items()}
    knobs = [
        knob.replace(values=[fixed[knob.name]], default=fixed[knob.name]) if knob.name in fixed else knob
        for knob in space
    ]
    combinations = (_within(space, combination, fixed) for combination in (*space.forbid, *forbid))
    return Space(knobs, forbid=[combination for combination in combinations if combination is not None])


def _matching(names: list[str], pattern: str) -> list[str]:
    if matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return matches
    raise InputError(f"No knob matches the pattern {pattern!r}. {suggestion(pattern, names)}")


def _within(space: Space, combination: Combination, fixed: Route) -> Combination | None:
    """The combination in terms of the values that remain, or None if it can no longer match."""
    remaining: dict[str, Value | list[Value]] = {}
    for name, values in combination.items():
        banned = [space[name].values[space[name].find(value)] for value in as_values(values)]
        if name in fixed and fixed[name] not in banned:
            return None
        remaining[name] = [fixed[name]] if name in fixed else banned
    return remaining
