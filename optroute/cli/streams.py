"""Standard output and error that cannot end a study."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any

from optroute.files import to_json

_STANDARD_OUTPUT = 1
_unread: set[int] = set()


def forgive_readers() -> None:
    """From now on, text for a reader that has gone is dropped, and a character that it cannot show becomes `?`."""
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper) and stream is getattr(sys, f"__{name}__"):
            # No buffer lies between them: it would write a line twice if a signal's exception followed the write.
            file = _Forgiving(stream.fileno(), "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(file, stream.encoding, "replace", line_buffering=True))


def print_json(data: Any) -> None:
    print(to_json(data, indent=2))


def output_is_unread() -> bool:
    return _STANDARD_OUTPUT in _unread


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self.fileno(), rest) :]
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # A closed pipe, or a terminal that hung up.
                raise
            _unread.add(self.fileno())
        return len(data)
