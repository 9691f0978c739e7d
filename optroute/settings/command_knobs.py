"""From a `[knobs.NAME]` table to a knob and its arguments."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.backends.command.arguments import VALUE, Option, spelled
from optroute.errors import InputError
from optroute.settings.command import KnobTable
from optroute.space import Knob, Value
from optroute.text import suggestion

_SWITCH = (False, True)


def read_option(name: str, table: KnobTable) -> Option:
    knob = Knob(name, _values(name, table), help=table.help, prior=table.prior, group=table.group)
    if table.default is not None:
        knob = knob.replace(default=_default(knob, table.default))
    texts = [spelled(value) for value in knob.values]
    if len(set(texts)) < len(texts) or any("\0" in text for text in texts):
        raise InputError(f"Knob {name!r} has values that a command cannot be given, or tell apart. Correct them.")
    if unknown := [text for text in table.args if text not in texts]:
        raise InputError(f"knobs.{name}.args names {unknown[0]!r}, which is no value. {suggestion(unknown[0], texts)}")
    is_switch = all(isinstance(value, bool) for value in knob.values)
    flag, args = tuple(table.flag or ()), dict(table.args)
    if flag and not any(VALUE in word for word in flag):
        if is_switch:
            args.setdefault("false", [])
        elif len(texts) - len(args) > 1:
            raise InputError(f"The flag of knob {name!r} is the same for every value. Put {VALUE} in it.")
    if args and not flag and not is_switch and (left_out := [text for text in texts if text not in args]):
        raise InputError(f"Knob {name!r} has no arguments for {left_out[0]}. Add them to args, or [] for none.")
    return Option(knob, flag, args, table.env, table.only)


def _values(name: str, table: KnobTable) -> Sequence[Value]:
    if table.range and table.values is not None:
        raise InputError(f"Knob {name!r} has both values and a range. Give one of them.")
    if table.range:
        low, high = table.range
        if low > high:
            raise InputError(f"The range of knob {name!r} goes down. Write it as [{high}, {low}].")
        return range(low, high + 1, table.step or 1)
    if table.step:
        raise InputError(f"Knob {name!r} has a step and no range. Add one, like range = [1, 8].")
    if table.values is not None:
        return table.values
    if table.args:
        return _SWITCH if set(table.args) <= {"true", "false"} else list(table.args)
    if isinstance(table.default, bool) or (table.flag and not any(VALUE in word for word in table.flag)):
        return _SWITCH
    raise InputError(f"Knob {name!r} has no values. Add values = [1, 2, 4] or range = [1, 8].")


def _default(knob: Knob, given: Value) -> Value:
    """The keys of `args` are text, even where they look like numbers."""
    return spelled(given) if spelled(given) in knob.values else given
