"""trtexec's two orders of routes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from optroute.space.knob import Knob
from optroute.space.space import Key, Space

MOST_MIXED, MOST_MIXED_FAST = 10, 7
"""How many of the improving knobs the second phase of each sweep combines."""


def fast_keys(space: Space) -> Iterator[Key]:
    """The default, and then each other value of one knob at a time, from the last knob to the first."""
    default = space.default_key
    yield default
    for position in reversed(range(len(space))):
        for index in range(len(space.knobs[position].values)):
            if index != default[position]:
                yield (*default[:position], index, *default[position + 1 :])


def full_keys(space: Space, moving: Collection[int] | None = None) -> Iterator[Key]:
    """Every allowed combination of the knobs at the positions `moving`, or of all. The last knob changes fastest."""
    return space.allowed_keys(
        [
            _listed(knob) if moving is None or position in moving else [space.default_key[position]]
            for position, knob in enumerate(space)
        ]
    )


def fast_count(space: Space) -> int:
    return 1 + sum(len(knob.values) - 1 for knob in space)


def full_count(space: Space) -> int:
    return math.prod(len(_listed(knob)) for knob in space)


def most_routes(search: str, space: Space) -> int:
    """The most that a sweep can build, the default included."""
    widest = sorted((len(knob.values) for knob in space), reverse=True)[:MOST_MIXED]
    beyond_fast = {"fast": 0, "mixed": math.prod(widest), "mixed-fast": 2**MOST_MIXED_FAST}
    return min(space.size, full_count(space) + 1 if search == "full" else fast_count(space) + beyond_fast[search])


def _listed(knob: Knob) -> list[int]:
    listed = [index for index, value in enumerate(knob.values) if knob.sweep_default or value != knob.default]
    return listed or [0]  # A pinned knob has nothing but its default.
