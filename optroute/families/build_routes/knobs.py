"""What a catalogue entry means for the search. Rules go by words, so that they cover knobs of later releases too."""

from __future__ import annotations

import re

from optroute.families.build_routes.public import public_knobs
from optroute.space import Knob
from optroute.space.catalogue import UNSET, Option

_UNSAFE_NAME = re.compile(
    r"(ignore|skip|disable|no)_\w*check|assume|unsafe|imprecise|causal|:lower_gelu|:noop$|(?<![a-z])(debug|dump|test)"
)
_UNSAFE_HELP = re.compile(r"\b(must|required|assum\w+|unsafe|testing|debug\w*)\b")
_NUMERIC_NAME = re.compile(
    r"_acc(um\w*)?($|[_:])|intermediate_type|i8x?f16|^-s2h|fp_div|promote|approx|fast_?math|precision|tf32"
    r"|(fp16|bf16)$|pow_strength"
)
_NUMERIC_HELP = re.compile(r"accumulat|approximat|precision|rounding|denormal\b")

_NAMED_IN_HELP = re.compile(r"(?<![\w.])([0-9]{1,9})(\+?)(?=(?: or [0-9]+)?\s*:)")
_STEPS = (16, 32, 64, 128, 256)
_SMALL = (1, 2, 4, 8, 16)


def route_knob(option: Option) -> Knob:
    name = option.name.lower()
    values, public = _candidates(option), public_knobs().get(option.name)
    return Knob(
        option.name,
        dict.fromkeys((*values, option.default)),
        option.default,
        help=" ".join(option.help.split()),
        like_default=[value for value in values if public and option.default == UNSET and str(value) == public.usual],
        numerics=bool(_NUMERIC_NAME.search(name) or _NUMERIC_HELP.search(option.help.lower())),
    )


def is_unsafe(option: Option) -> bool:
    """Whether it skips a check, assumes something of the model, or is not meant to be moved."""
    return bool(_UNSAFE_NAME.search(option.name.lower()) or _UNSAFE_HELP.search(option.help.lower()))


def _candidates(option: Option) -> list[str] | list[int]:
    if not (allowed := option.integers):
        return list(option.listed)
    if public := public_knobs().get(option.name):
        return [number for number in map(int, public.values) if number in allowed]
    default, named = 0 if option.default == UNSET else int(option.default), _NAMED_IN_HELP.findall(option.help)
    numbers = {int(number) for number in (*option.listed, *(number for number, _ in named))}
    if allowed.stop - allowed.start <= len(_SMALL) + 1:
        numbers = set(allowed)
    elif len(named) < 2 or option.listed or any(and_above for _, and_above in named):  # Otherwise an enumeration.
        numbers |= set(_ladder(option.name, default))
    return sorted({default, *(number for number in numbers if number in allowed)})


def _ladder(name: str, default: int) -> tuple[int, ...]:
    if default > 2:
        return max(1, default // 4), default // 2, default * 2, default * 4
    return _STEPS if re.search("step|tile_size|block_size", name) else _SMALL
