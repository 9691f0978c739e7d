"""Noticing that a file on which the trials rest has changed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from optroute.errors import InputError
from optroute.files import sha256

_SETTLED_NANOSECONDS = 2 * 10**9
"""File systems keep times so coarsely that a file younger than this can change again and keep its time."""


class WatchedFiles:
    """Files that have one hash together, as a model and its weights do. They are read again if their metadata moves."""

    def __init__(self, files: Sequence[Path], expected: str) -> None:
        self._files, self._expected = files, expected
        self._stamps = self._read_stamps()
        self._verified_at = 0  # Since the hash was taken, a link may have been turned to a file as old as the first.

    def check(self) -> None:
        now, stamps = time.time_ns(), self._read_stamps()
        moved = [file for file, old, new in zip(self._files, self._stamps, stamps, strict=True) if old != new]
        young = [
            file
            for file, stamp in zip(self._files, stamps, strict=True)
            if not stamp or self._verified_at - _SETTLED_NANOSECONDS < stamp[0] < now + _SETTLED_NANOSECONDS
        ]
        if not moved and not young:
            return
        with suppress(OSError):
            if sha256(*self._files) == self._expected:
                self._stamps, self._verified_at = stamps, now
                return
        file = moved[0] if moved else max(young, key=lambda file: _stamp(file) or (now,))
        raise InputError(
            f"{file} {'changed' if file.exists() else 'was removed'} while the study ran, so the study has stopped. "
            "The trials from before that are kept. Put the file back as it was and run `optroute resume`, "
            "or start a study of the new file in another --study folder."
        )

    def _read_stamps(self) -> list[tuple[int, ...]]:
        return list(map(_stamp, self._files))


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        found = file.stat()
    except OSError:
        return ()
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino
