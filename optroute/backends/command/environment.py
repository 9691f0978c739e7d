"""The values of `[command] env` may be secrets, so only the commands get them. All that is stored has digests."""

from __future__ import annotations

import re
from collections.abc import Mapping

from optroute.files import digest

_HIDDEN = "hidden-sha256:"
_SHORTEST_MASKED = 6
"""A shorter value, such as a thread count, would be found all over a log."""


def is_hidden(value: str) -> bool:
    return value.startswith(_HIDDEN)


def hidden(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value if is_hidden(value) else _HIDDEN + digest(value) for name, value in env.items()}


class Mask:
    """Puts `${NAME}` where a command's output repeats a value, or a line of one."""

    def __init__(self, env: Mapping[str, str]) -> None:
        lines = ((name, line) for name, value in env.items() for line in value.splitlines())
        self._names = {line.encode(): f"${{{name}}}".encode() for name, line in lines if len(line) >= _SHORTEST_MASKED}
        self._values = re.compile(b"|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))
        self._held = b""

    def __bool__(self) -> bool:
        return bool(self._names)

    def text(self, text: str) -> str:
        return self._masked(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def stream(self, block: bytes) -> bytes:
        """An end that could be the start of a value waits for the next block. An empty block ends the stream."""
        data = self._masked(self._held + block)
        starts = (size for value in self._names for size in range(len(value)) if data.endswith(value[:size]))
        end = len(data) - (max(starts, default=0) if block else 0)
        self._held = data[end:]
        return data[:end]

    def _masked(self, data: bytes) -> bytes:
        return self._values.sub(lambda found: self._names[found[0]], data) if self else data
