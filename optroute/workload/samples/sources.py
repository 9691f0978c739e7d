"""What `--inputs` and `--references` name: a file, a folder, or trtexec's `NAME:FILE,OTHER:FILE`."""

from __future__ import annotations

import os
import re
from pathlib import Path

from optroute.errors import InputError

# A comma ends a file's name only where another pair follows, since a folder's name may hold commas too.
_PAIR = re.compile(
    r"""\s*(?:(['"])(?P<quoted>.+?)\1|(?P<plain>[^,]+)):(?P<file>.+?)(?:,(?=\s*['"]|[^,]+:)|,?\Z)""", re.DOTALL
)


def named_files(source: str) -> dict[str, Path] | None:
    """The file of each tensor, or None where `source` is a path."""
    if source.startswith("/") and os.path.lexists(source):
        return None
    files: dict[str, Path] = {}
    position = 0
    while position < len(source):
        if not (pair := _PAIR.match(source, position)):
            return None
        if (name := pair["quoted"] or pair["plain"].strip()) in files:
            raise InputError(f"{name!r} has two files in one sample. Give the option once for each sample.")
        files[name], position = Path(pair["file"].strip()), pair.end()
    return files or None
