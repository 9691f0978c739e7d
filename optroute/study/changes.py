"""A change in what a study rests on, in words."""

from __future__ import annotations

_LONGEST = 200


def change_text(name: str, then: object, now: object) -> str:
    return f"{name} ({_short(then)} then, {_short(now)} now)"


def _short(value: object) -> str:
    text = str(value or "none")
    if len(text) == 64 and text.isalnum():
        return f"hash {text[:12]}"
    return text if len(text) < _LONGEST else f"{text[:_LONGEST]}..."
