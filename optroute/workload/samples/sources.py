"""What `--inputs` and `--references` name: a file, a folder, or trtexec's `NAME:FILE,OTHER:FILE`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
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


def with_absolute_paths(source: str | Path, locate: Callable[[str | Path], Path]) -> str:
    """The same source, to be read from any folder. Names get quotes, since a folder's name may hold a colon."""
    path = locate(source)
    # The dots of `x:data/../a.bin` would make it the path `a.bin`.
    is_file_name = os.path.lexists(path) and ".." not in str(source).partition(":")[2]
    if is_file_name or not (files := named_files(str(source))):
        return str(path)
    return ",".join(f"'{name}':{locate(file)}" for name, file in files.items())
