"""Adding a version to a model repository that a server may be watching."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from optroute.errors import InputError, MachineFault
from optroute.exporters.triton.signature import check_successor
from optroute.files import flush, sha256, write_atomically
from optroute.record import Record, write_record
from optroute.study.storage.delivered import DeliveredModel

CONFIG = "config.pbtxt"
_PARTIAL = ".partial"
"""Triton passes over a model's folders whose names are no numbers."""


def add_version(
    folder: Path, delivered: DeliveredModel, record: Record, file_name: str, config: str, is_named: bool
) -> tuple[int, Path | None]:
    """Gives the version, and where a configuration that the user wrote or edited has been set aside.

    Triton takes every folder of a repository for a model, so the slow copying goes to hidden files beside them.
    The version appears in one step, at the end, and keeps its own record and configuration for a roll-back.
    """
    with _locked(folder.parent):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(
                f"{folder} is a file, where the model's folder should go. Move it, or give another --name."
            )
        if versions := _versions(folder):
            check_successor(versions[-1], delivered.workload.model, is_named)
        _clear(folder)
        is_new = not folder.exists()
        try:
            copies = _copied(folder, delivered, file_name)
            (folder / _PARTIAL).mkdir(parents=True)
            for name, copy in copies.items():
                shutil.move(copy, folder / _PARTIAL / name)
            write_record(record, folder / _PARTIAL)
            write_atomically(folder / _PARTIAL / CONFIG, config.encode())
            return _publish(folder, config.encode())
        finally:
            _clear(folder)
            if is_new:
                with suppress(OSError):  # It is empty only if the export failed.
                    folder.rmdir()


@contextmanager
def _locked(repository: Path) -> Iterator[None]:
    """The lock is on the folder itself, so that it leaves no file in the repository."""
    try:
        repository.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise InputError(f"{repository} is a file, not a model repository. Give a folder with --out.") from error
    descriptor = os.open(repository, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folders. The rename still never replaces a version.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _versions(folder: Path) -> list[Path]:
    """The last is the one that Triton serves."""
    return sorted((entry for entry in folder.glob("*") if entry.name.isdecimal()), key=lambda entry: int(entry.name))


def _hidden(folder: Path, name: str) -> Path:
    return folder.with_name(f".{folder.name}+{name}{_PARTIAL}")


def _clear(folder: Path) -> None:
    """Remove what this export, or one that was killed, has left."""
    shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    for leftover in folder.parent.glob(_hidden(folder, "*").name):
        leftover.unlink()


def _copied(folder: Path, delivered: DeliveredModel, file_name: str) -> dict[str, Path]:
    """The hidden copies, by their names in the version."""
    copies = {}
    for name, expected in delivered.artifact.files.items():
        copy = Path(shutil.copyfile(delivered.best / name, _hidden(folder, name)))
        flush(copy)
        if sha256(copy) != expected:
            raise MachineFault(f"The copy of {name} differs from the file that was timed, so nothing was exported.")
        copies[file_name if name == delivered.file.name else name] = copy
    return copies


def _publish(folder: Path, config: bytes) -> tuple[int, Path | None]:
    """The configuration comes first, since Triton would make one up for a version that had none."""
    versions = _versions(folder)
    version, file = int(versions[-1].name) + 1 if versions else 1, folder / CONFIG
    before = file.read_bytes() if file.exists() else None
    exported = [(entry / CONFIG).read_bytes() for entry in versions if (entry / CONFIG).is_file()]
    set_aside = None
    if before is not None and before not in (config, *exported):
        set_aside = folder / f"{CONFIG}.before-{version}"
        write_atomically(set_aside, before)
    try:
        write_atomically(file, config)
        (folder / _PARTIAL).rename(folder / str(version))
    finally:
        if (folder / _PARTIAL).exists() and before is None:
            file.unlink(missing_ok=True)
        elif (folder / _PARTIAL).exists() and before:
            write_atomically(file, before)
    flush(folder)
    return version, set_aside
