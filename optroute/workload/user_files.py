"""What can be wrong with a user's binary file before its format matters."""

from __future__ import annotations

import stat
from pathlib import Path

from optroute.errors import InputError
from optroute.units import format_size

_LFS_POINTER = b"version https://git-lfs"


def checked_size(path: Path, what: str, limit: float = float("inf"), cure: str = "Check the path.") -> int:
    """The size of a readable file that holds the data itself. `cure` is for one over the `limit`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            found = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
            raise InputError(f"The {what} {path} is {found}, not a file. Check the path.")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except FileNotFoundError as error:
        raise InputError(f"The {what} {path} is missing. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    if start == _LFS_POINTER:
        raise InputError(f"The {what} {path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
    if status.st_size > limit:
        raise InputError(
            f"The {what} {path} holds {format_size(status.st_size)}, over the limit of {format_size(limit)}. {cure}"
        )
    return status.st_size


def raise_if_out_of_memory(error: Exception) -> None:
    """Protobuf reports a lack of memory as it does a damaged file."""
    if "alloc failed" in str(error):
        raise MemoryError(str(error)) from error
