"""Small pieces of messages."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out control characters, so that a name or a log cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(text))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The cure for a misspelt name: the nearest known one, or else the choices."""
    names = list(known)
    folded = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(word.lower(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    if not names:
        return "There are none to choose from."
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def failures_text(failures: dict[str, int]) -> str:
    causes = ", ".join(f"{count} {cause}" for cause, count in failures.items())
    return f"{sum(failures.values())} failed ({causes})" if failures else "0 failed"


def change_words(changes: Mapping[str, object]) -> list[str]:
    """A mixed plan changes tens of parts, so those are counted by precision, and go first."""
    parts = {name: value for name, value in changes.items() if name.startswith("precision:")}
    counts = Counter(parts.values()).most_common()
    plan = ", ".join(f"{counted(count, 'part')} in {precision}" for precision, count in counts)
    return [*([f"[{plan}]"] if plan else []), *(f"{name}={changes[name]}" for name in changes if name not in parts)]
