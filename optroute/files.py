"""Users' paths and text files, hashing, and writes that a kill cannot tear."""

from __future__ import annotations

import codecs
import ctypes
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optroute.errors import InputError

MAX_TEXT_BYTES = 16 * 2**20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def absolute(path: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """A user's path from the root, without `~` or `..`. A link is followed only where `..` leaves it."""
    found = Path()
    # `Path.expanduser` raises for an unknown user.
    for part in Path(folder or "", os.path.expanduser(path)).absolute().parts:  # noqa: PTH111
        if part == "..":
            found = (Path(os.path.realpath(found)) if os.path.islink(found) else found).parent  # noqa: PTH114
        else:
            found /= part
    return found


def read_text(path: Path, what: str, limit: int = MAX_TEXT_BYTES) -> str:
    """A user's text file, whatever its byte-order mark and line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit:
        raise InputError(
            f"The {what} {path} is over the limit of {limit // 2**20} MiB. Check that it is the right file."
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The {what} {path} is not UTF-8 text at byte {error.start}. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256(*paths: Path) -> str:
    """The hash of the files' contents, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    return {str(file.relative_to(folder)): sha256(file) for file in sorted(folder.rglob("*")) if file.is_file()}


def first_changed(folder: Path, hashes: Mapping[str, str]) -> Path | None:
    """A file in the folder that is missing or no longer has its hash."""
    files = {folder / name: expected for name, expected in hashes.items()}
    return next((file for file, expected in files.items() if not file.is_file() or sha256(file) != expected), None)


def digest(data: Any) -> str:
    """The hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        partial.write_bytes(data)
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """An empty folder to fill, which then takes the place of `target` in one step, unless there is an error."""
    recover_folder(target)
    _partial(target).mkdir()
    try:
        yield _partial(target)
        _exchange(_partial(target), target)
    finally:
        recover_folder(target)


def _exchange(fresh: Path, target: Path) -> None:
    if os.path.lexists(target):
        exchange = getattr(ctypes.CDLL(None), "renameat2", None)
        if exchange and exchange(_AT_FDCWD, bytes(fresh), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
            return
        # Some network file systems cannot exchange. `recover_folder` mends a kill between these two renames.
        target.rename(_set_aside(target))
    fresh.rename(target)


def recover_folder(target: Path) -> None:
    """Finish or undo a `replacing_folder` that was cut short."""
    if _set_aside(target).exists() and not target.exists():
        _set_aside(target).rename(target)
    remove(_set_aside(target))
    remove(_partial(target))


def _partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def _set_aside(target: Path) -> Path:
    return target.with_name(f".{target.name}.old")


def remove(entry: Path) -> None:
    """A file, a link, or a folder with all that is in it, even where that is read-only."""
    if entry.is_symlink() or not entry.is_dir():
        entry.unlink(missing_ok=True)
        return
    for folder, _, _ in os.walk(entry):
        with suppress(OSError):
            Path(folder).chmod(0o700)
    shutil.rmtree(entry, ignore_errors=True)


def to_json(data: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity become null."""
    return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=indent)
