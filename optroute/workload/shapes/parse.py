"""Shapes as people type them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from optroute.errors import InputError
from optroute.workload.types import Shapes

UNNAMED = ""
"""The key of a shape that was given without a name."""

_SIZE = r"[0-9]{1,18}"
_SHAPE = rf"(?P<shape>{_SIZE}(?:\s*[xX×*]\s*{_SIZE})*|[\[(]\s*(?:{_SIZE}\s*(?:[,xX×]\s*{_SIZE}\s*)*,?\s*)?[\])]|scalar)"
_END = r"\s*(?:[,;\n]\s*|\s|\Z)"
_ALONE = re.compile(rf"{_SHAPE}\s*,?")
# trtexec writes a scalar as a name with nothing after its colon.
_AFTER_NAME = re.compile(rf"(?:\s*[:=]\s*{_SHAPE}(?!\s*[xX×*](?:\s|\d|\Z))|:(?=,|\Z)){_END}")
_LONGEST_NAME = 1000
_EXAMPLE = "Write it like 8x128 or input_ids:8x128,mask:8x128, and give --shapes once for each shape served."


def parse_shapes(text: str, known: Iterable[str] = ()) -> Shapes:
    """Read `8x128` or `NAME:8x128,OTHER:8x128`. A name that is `known` or in quotes may hold any character."""
    text = text.strip()
    if alone := _ALONE.fullmatch(text):
        return {UNNAMED: _sizes(alone["shape"])}
    shapes: Shapes = {}
    names, position = sorted(known, key=len, reverse=True), 0
    while position < len(text) or not shapes:
        name, rest = _entry(text, position, names)
        if name in shapes:
            raise InputError(f"{name!r} has two shapes in {text[:200]!r}. {_EXAMPLE}")
        shapes[name], position = _sizes(rest["shape"] or ""), rest.end()
    return shapes


def split_weight(text: str) -> tuple[str, float | None]:
    """`8x128@3` or `8x128 @ 75%` as the shapes and their weight, if they have one."""
    shapes, sign, weight = text.rpartition("@")
    if not sign or ":" in weight or "=" in weight:
        return text, None
    try:
        number = float(weight.strip().removesuffix("%")) / (100 if "%" in weight else 1)
    except ValueError:
        number = math.nan
    if not 1e-12 <= number <= 1e18:
        raise InputError(
            f"The weight in {text[:200]!r} is not a number above zero. Write it like 8x128@3 or 8x128@75%, "
            "and give --shapes once for each shape served."
        )
    return shapes, number


def _entry(text: str, position: int, known: list[str]) -> tuple[str, re.Match[str]]:
    for name in known:
        for spelling in (name, f"'{name}'", f'"{name}"'):
            if text.startswith(spelling, position) and (rest := _AFTER_NAME.match(text, position + len(spelling))):
                return name, rest
    for end in range(position + 1, min(len(text), position + _LONGEST_NAME)):
        if text[end] in ":=" and (rest := _AFTER_NAME.match(text, end)):
            name = text[position:end].strip()
            # What lies before a comma would otherwise pass as part of the next name.
            if not (quoted := re.fullmatch(r"(['\"])(.+)\1", name)) and re.search(r"[:=].*,", name):
                break
            if name:
                return quoted[2] if quoted else name, rest
    raise InputError(f"Cannot read the shape {text[position : position + 200]!r}. {_EXAMPLE}")


def _sizes(shape: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", shape)))
