"""What `--inputs` and `--references` name: a file, a folder, trtexec's `NAME:FILE,OTHER:FILE`, or a loader."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from optroute.errors import InputError
from optroute.files import absolute

NOT_STORED = "(a Python object)"
"""What stored settings have in the place of data that was given in Python."""
_START = "/./"
"""In a loader's path, this follows the folder in which the user gave it."""

# A comma ends a file's name only where another pair follows, since a folder's name may hold commas too.
_PAIR = re.compile(
    r"""\s*(?:(['"])(?P<quoted>.+?)\1|(?P<plain>[^,]+)):(?P<file>.+?)(?:,(?=\s*['"]|[^,]+:)|,?\Z)""", re.DOTALL
)


class InMemory(str):
    """Data that was given in Python. It travels with the settings, and whatever stores them gets only its text."""

    __slots__ = ("value",)
    value: Any

    def __new__(cls, value: Any) -> InMemory:
        held = super().__new__(cls, NOT_STORED)
        held.value = value
        return held

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (NOT_STORED,)


class LoaderFile(NamedTuple):
    file: Path
    name: str
    folder: Path
    """Where its relative paths start."""


def loader_file(source: str) -> LoaderFile | None:
    """None unless it is written `FILE.py:NAME`."""
    path, _, name = source.rpartition(":")
    if not path.endswith(".py") or not name.isidentifier():
        return None
    return LoaderFile(absolute(path), name, Path(path.partition(_START)[0] or "/") if _START in path else Path.cwd())


def loader_from(folder: Path, source: str) -> str:
    """The same loader, to be run from any folder as if from this one."""
    source = os.path.expanduser(source)  # noqa: PTH111
    return source if source.startswith("/") else f"{folder}{_START}{PureWindowsPath(source).as_posix()}"


def is_loaded(source: str) -> bool:
    """Whether code gives the data, so that no file has its hash."""
    return source == NOT_STORED or loader_file(source) is not None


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
