"""Protobuf's text format, written without Triton's schema, which would tie optroute to its client package."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

Message = dict[str, Any]
"""A list is a repeated field, and a tuple is one of scalars that goes on one line."""


class Symbol(str):
    """The value of an enum, which has no quotes."""


def map_field(entries: Mapping[str, Message]) -> list[Message]:
    return [{"key": key, "value": value} for key, value in entries.items()]


def to_text(message: Message) -> str:
    return "".join(f"{line}\n" for line in _lines(message))


def _lines(message: Message) -> Iterator[str]:
    for name, field in message.items():
        for value in field if isinstance(field, list) else [field]:
            if isinstance(value, dict):
                yield from (f"{name} {{", *(f"  {line}" for line in _lines(value)), "}")
            else:
                yield f"{name}: {_scalar(value)}"


def _scalar(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    return value if isinstance(value, Symbol) else json.dumps(value, ensure_ascii=False)
