"""A set of knobs, less the combinations that are forbidden."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from optroute.errors import InputError
from optroute.space.knob import Knob, Value
from optroute.text import suggestion

Route = Mapping[str, Value]
Key = tuple[int, ...]
"""A route as the position of each knob's value."""
Combination = Mapping[str, Value | list[Value]]
"""Values of several knobs, which a route matches if it has one of them for each."""
_Compiled = list[tuple[int, frozenset[int]]]

MAX_KNOBS = 5_000


class Space:
    """The routes that a study may try.

    Args:
        forbid: Combinations never to try. Each maps knobs to a value or a list of values, and rules out the routes
            that match all of its entries.
    """

    def __init__(self, knobs: Iterable[Knob], *, forbid: Iterable[Combination] = ()) -> None:
        self.knobs = tuple(knobs)
        if not all(isinstance(knob, Knob) for knob in self.knobs):
            raise InputError("A space is a list of knobs. Make each with optroute.Knob(name, values, default=...).")
        if len(self.knobs) > MAX_KNOBS:
            raise InputError(f"{len(self.knobs):,} knobs is over the limit of {MAX_KNOBS:,}. Leave some out.")
        if twice := [name for name, count in Counter(knob.name for knob in self.knobs).items() if count > 1]:
            raise InputError(f"Two knobs are named {twice[0]!r}. Give each its own name.")
        self._positions = {knob.name: position for position, knob in enumerate(self.knobs)}
        self.default_key: Key = tuple(knob.values.index(knob.default) for knob in self.knobs)
        self.forbid = tuple(dict(combination) for combination in forbid)
        self.combinations = [self._compile(combination) for combination in self.forbid]
        """Each forbidden combination as the positions of its knobs and of their banned values."""
        if not self.allows(self.default_key):
            raise InputError("A forbidden combination matches the default route. Narrow it, or change a default.")

    def __len__(self) -> int:
        return len(self.knobs)

    def __iter__(self) -> Iterator[Knob]:
        return iter(self.knobs)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __getitem__(self, name: str) -> Knob:
        return self.knobs[self.position(name)]

    def __repr__(self) -> str:
        return f"<Space of {len(self)} knobs>"

    @property
    def default(self) -> dict[str, Value]:
        return self.decode(self.default_key)

    @property
    def size(self) -> int:
        """The number of routes, forbidden ones included."""
        return math.prod(len(knob.values) for knob in self.knobs)

    def position(self, name: str) -> int:
        if name not in self._positions:
            raise InputError(f"There is no knob {name!r}. {suggestion(str(name), self._positions)}")
        return self._positions[name]

    def encode(self, route: Route) -> Key:
        """The key of a route. Knobs that it leaves out keep their defaults."""
        key = list(self.default_key)
        for name, value in route.items():
            key[self.position(name)] = self[name].find(value)
        return tuple(key)

    def decode(self, key: Key) -> dict[str, Value]:
        return {knob.name: knob.values[index] for knob, index in zip(self.knobs, key, strict=True)}

    def changes(self, key: Key) -> dict[str, Value]:
        """The knobs that a route moves from their defaults."""
        pairs = zip(self.knobs, key, self.default_key, strict=True)
        return {knob.name: knob.values[index] for knob, index, default in pairs if index != default}

    def allows(self, key: Key) -> bool:
        return not _matches_any(key, self.combinations)

    def allowed_keys(self, choices: Sequence[Sequence[int]] | None = None) -> Iterator[Key]:
        """Every allowed route, lazily, skipping whole branches that a combination forbids.

        `choices` gives the positions to take for each knob, where that is not all of them.
        """
        choices = choices or [range(len(knob.values)) for knob in self.knobs]
        ending_at: list[list[_Compiled]] = [[] for _ in self.knobs]
        for combination in self.combinations:
            ending_at[max(position for position, _ in combination)].append(combination)
        stack: list[Key] = [()]
        while stack:
            start = stack.pop()
            if len(start) == len(self.knobs):
                yield start
                continue
            for index in reversed(choices[len(start)]):
                if not _matches_any(key := (*start, index), ending_at[len(start)]):
                    stack.append(key)

    def to_json(self) -> dict[str, Any]:
        return {"knobs": [knob.to_json() for knob in self], "forbid": list(self.forbid)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Space:
        return cls([Knob(**knob) for knob in data["knobs"]], forbid=data["forbid"])

    def _compile(self, combination: Combination) -> _Compiled:
        if not combination:
            raise InputError("A forbidden combination is empty. Name at least one knob and value in it.")
        return [
            (self.position(name), frozenset(map(self[name].find, as_values(values))))
            for name, values in combination.items()
        ]


def as_values(values: Value | Iterable[Value]) -> list[Value]:
    return [values] if isinstance(values, Value) else list(values)


def _matches_any(key: Key, combinations: Iterable[_Compiled]) -> bool:
    return any(all(key[at] in banned for at, banned in combination) for combination in combinations)
