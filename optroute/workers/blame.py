"""Telling from an error that memory or a disk ran out, whichever library reports it."""

from __future__ import annotations

import os
import re
import resource
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeGuard

from optroute.errors import MACHINE_ERRNOS, MachineFault, OptrouteError, OutOfMemory, RouteFailed
from optroute.units import format_size

_FULL_DISK_BYTES = 4 * 2**20
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large|File size limit exceeded")
# A cap on memory also refuses the stack of a new thread, and the mapping of a library.
_NO_MEMORY = re.compile(
    r"out ?of ?memory|(cannot|failed to|unable to) allocate|memory exhausted|bad_alloc|MemoryError|Killed signal"
    r"|alloc(ation)? (still )?failed|failed to map segment|cannot map zero-fill|start new thread|pthread_create failed",
    re.IGNORECASE,
)


def lacks_memory(error: BaseException) -> str | None:
    """The words that say so, if it does."""
    if found := _NO_MEMORY.search(_all_of(error)):
        return found[0]
    return type(error).__name__ if isinstance(error, MemoryError | OutOfMemory) else None


def lack_of_memory(what: str) -> MachineFault:
    caps = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}
    cure = " or ".join(filter(None, (_raising(*cap) for cap in caps.items())))
    return MachineFault(f"Memory ran out: {what.rstrip('.')}. Free some, or {cure or 'give the job more'}.")


def fault_of_disk(error: BaseException, folder: Path | None = None) -> MachineFault | None:
    """A compiler may not say why it failed, so a full `folder` or temporary folder is cause enough."""
    is_told = _NO_ROOM.search(_all_of(error)) or (isinstance(error, OSError) and error.errno in MACHINE_ERRNOS)
    if not is_told and not _is_unexplained(error):
        return None
    what = str(error).rstrip(".")
    if folder and _is_full(folder):
        return MachineFault(f"The disk of {folder} is full: {what}. Free some space there.")
    if _is_full(temporary := os.environ.get("TMPDIR") or tempfile.gettempdir()):
        return MachineFault(f"The temporary folder {temporary} is full: {what}. Set TMPDIR to one with more room.")
    cap = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    is_cut_off = folder and any(file.lstat().st_size == cap for file in folder.glob("*"))
    if not is_told and not is_cut_off:
        return None
    cure = " or ".join(filter(None, ["check the disks and quotas", _raising("ulimit -f", resource.RLIMIT_FSIZE)]))
    return MachineFault(f"Cannot use the output folder or TMPDIR ({temporary}): {what}. To go on, {cure}.")


@contextmanager
def blaming_the_machine() -> Iterator[None]:
    """Raise `MachineFault` for a library's error that says that the machine has run out of something."""
    try:
        yield
    except OptrouteError:
        raise
    except Exception as error:
        if lacks_memory(error):
            raise lack_of_memory(str(error) or type(error).__name__) from error
        if fault := fault_of_disk(error):
            raise fault from error
        raise


def _all_of(error: BaseException) -> str:
    return f"{error}\n{error.log}" if _is_unexplained(error) else str(error)


def _is_unexplained(error: BaseException) -> TypeGuard[RouteFailed]:
    return isinstance(error, RouteFailed) and not error.is_measured


def _is_full(folder: str | Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_DISK_BYTES
    return False


def _raising(name: str, limit: int) -> str | None:
    cap = resource.getrlimit(limit)[0]
    return None if cap == resource.RLIM_INFINITY else f"raise `{name}` from {format_size(cap)}"
