"""One setting and the values that it can take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from optroute.errors import InputError

Value = str | int | float | bool

MAX_VALUES = 10_000
_SWITCH_WORDS = {True: ("true", "on", "yes", "1"), False: ("false", "off", "no", "0")}


@dataclass(frozen=True, init=False)
class Knob:
    """A setting to search. Without a `default`, the first value is the default.

    Args:
        help: One line on what the knob does.
        prior: How likely the knob is to matter, relative to 1. It shifts the search and rules nothing out.
        numerics: Whether the knob can change results.
        group: A name under which the record reports this knob's share of the gain.
        sweep_default: Whether a `full` or `mixed` sweep combines the default value with other knobs' values. It is
            false where a route expression does not list the default.
        like_default: Values that probably do just what the default does. The search seldom spends a change on them.
        chances: For any of the values, the chances that it is faster and that it is slower than the default, as
            `(value, gain, loss)`. The search starts from these, and leaves the likely losses until last.
    """

    name: str
    values: tuple[Value, ...]
    default: Value
    help: str
    prior: float
    numerics: bool
    group: str
    sweep_default: bool
    like_default: tuple[Value, ...]
    chances: tuple[tuple[Value, float, float], ...]

    def __init__(
        self,
        name: str,
        values: Iterable[Value],
        default: Value | None = None,
        *,
        help: str = "",
        prior: float = 1.0,
        numerics: bool = False,
        group: str = "",
        sweep_default: bool = True,
        like_default: Iterable[Value] = (),
        chances: Iterable[tuple[Value, float, float]] = (),
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"A knob's name must be text that is not empty, not {name!r}.")
        if not isinstance(prior, int | float) or not 0 < prior < math.inf:
            raise InputError(f"The prior of knob {name!r} is {prior!r}. Give a number above zero.")
        choices = _checked(name, values)
        if default is not None and default not in choices:
            raise InputError(f"The default {default!r} of knob {name!r} is not among {list(choices)}. Add it there.")
        start = choices[0 if default is None else choices.index(default)]
        vars(self).update(name=name, values=choices, default=start, help=help, prior=prior)
        vars(self).update(numerics=numerics, group=group, sweep_default=sweep_default)
        vars(self).update(like_default=tuple(value for value in like_default if value in choices and value != start))
        known = tuple((value, gain, loss) for value, gain, loss in chances if value in choices and value != start)
        if not all(0 <= chance <= 1 for _, *both in known for chance in both):
            raise InputError(f"The chances of knob {name!r} are {list(known)}. Give numbers from 0 to 1.")
        vars(self).update(chances=known)

    def find(self, wanted: Value) -> int:
        """The position of a value, given as itself or as typed on a command line."""
        if wanted in self.values:
            return self.values.index(wanted)
        typed = str(wanted).strip().lower()
        for position, value in enumerate(self.values):
            if typed in (_SWITCH_WORDS[value] if isinstance(value, bool) else (str(value).lower(),)):
                return position
        raise InputError(f"Knob {self.name!r} has no value {wanted!r}. Choose from {list(self.values[:20])}.")

    def to_json(self) -> dict[str, Any]:
        """`like_default` and `chances` are left out where they are empty, as format 1 has it."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if value != ()
        }

    def replace(self, **changes: Any) -> Knob:
        return Knob(**{**vars(self), **changes})


def _checked(name: str, values: Iterable[Value]) -> tuple[Value, ...]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(f"The values of knob {name!r} must be a list, not {values!r}.")
    choices: dict[Value, None] = {}
    for given in values:
        value = given.item() if hasattr(given, "item") else given  # NumPy's scalars cannot be stored.
        if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"Knob {name!r} has the value {value!r}. Use str, int, bool or a finite float.")
        if value in choices:
            raise InputError(f"Knob {name!r} has two values equal to {value!r}. List each once.")
        if len(choices) == MAX_VALUES:
            raise InputError(f"Knob {name!r} has over {MAX_VALUES:,} values. Use a coarser step.")
        choices[value] = None
    if not choices:
        raise InputError(f"Knob {name!r} has no values. Give it at least one.")
    return tuple(choices)
