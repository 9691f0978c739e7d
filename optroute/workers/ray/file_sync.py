"""Jobs for a machine that shares no file system. It keeps each file under a root of its own, at the driver's path."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BLOCK_BYTES = 32 * 2**20
_NOT_SOURCES = ("study.db", "pyvenv.cfg", "conda-meta")


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, root: str) -> None:
        super().__init__(file)
        self.root = root
        self.paths: set[Path] = set()

    def persistent_id(self, thing: Any) -> tuple[bool, str] | None:
        if isinstance(thing, Path) and thing.is_absolute():
            self.paths.add(path := Path(os.path.normpath(thing)))
            return True, str(path).removeprefix(self.root)
        if self.root and type(thing) is str and self.root in thing:
            return False, thing.replace(self.root, "")
        return None


class _Unpacker(pickle.Unpickler):
    root = ""

    def persistent_load(self, identity: tuple[bool, str]) -> Path | str:
        is_path, text = identity
        return Path(self.root + text) if is_path else text


def pack(thing: Any, root: str = "") -> tuple[bytes, set[Path]]:
    """Pickle it with `root` taken out of its paths and texts. Gives the paths that it names too."""
    packer = _Packer(file := io.BytesIO(), root)
    packer.dump(thing)
    return file.getvalue(), packer.paths


def unpack(data: bytes, root: str = "") -> Any:
    unpacker = _Unpacker(io.BytesIO(data))
    unpacker.root = root
    return unpacker.load()


@dataclass(frozen=True)
class Stamp:
    """Equal for a file and its finished copy."""

    size: int
    modified: int
    mode: int

    @classmethod
    def of(cls, file: Path) -> Stamp:
        status = file.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_mode & 0o777 | 0o600)

    def offsets(self) -> range:
        return range(0, max(1, self.size), BLOCK_BYTES)


def read_block(file: Path, offset: int) -> bytes:
    with file.open("rb") as opened:
        opened.seek(offset)
        return opened.read(BLOCK_BYTES)


def write_block(file: Path, offset: int, block: bytes, stamp: Stamp) -> None:
    """Blocks come in order. The last one gives the file its stamp."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab" if offset else "wb") as opened:
        opened.write(block)
    if offset == stamp.offsets()[-1]:
        file.chmod(stamp.mode)
        os.utime(file, ns=(stamp.modified, stamp.modified))


def files_in(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file()]


def sources_in(folder: Path) -> Iterator[Path]:
    """Its files, less what is hidden, studies and Python environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not any(os.path.lexists(Path(parent, name, sign)) for sign in _NOT_SOURCES)
        ]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (file for file in files if file.is_file() and os.access(file, os.R_OK))
