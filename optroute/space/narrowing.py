"""The user's restrictions on a space: pinned knobs, knobs left out and forbidden combinations."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from optroute.errors import InputError
from optroute.space.knob import Value
from optroute.space.space import Route, Rule, Space, as_values
from optroute.text import suggestion


def narrowed(
    space: Space, pin: Route, exclude: Iterable[str] = (), forbid: Iterable[Rule] = (), absent: Iterable[str] = ()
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
    rules = (_within(space, rule, fixed) for rule in (*space.forbid, *forbid))
    return Space(knobs, forbid=[rule for rule in rules if rule is not None])


def _matching(names: list[str], pattern: str) -> list[str]:
    if matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return matches
    raise InputError(f"No knob matches the pattern {pattern!r}. {suggestion(pattern, names)}")


def _within(space: Space, rule: Rule, fixed: Route) -> Rule | None:
    """The rule in terms of the values that remain, or None if it can no longer match."""
    remaining: dict[str, Value | list[Value]] = {}
    for name, values in rule.items():
        banned = [space[name].values[space[name].find(value)] for value in as_values(values)]
        if name in fixed and fixed[name] not in banned:
            return None
        remaining[name] = [fixed[name]] if name in fixed else banned
    return remaining
