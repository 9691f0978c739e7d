"""What `--inputs` and `--references` name: a file, a folder, or trtexec's `NAME:FILE,OTHER:FILE`."""

from __future__ import annotations

import os
import re
from pathlib import Path

_PAIR = re.compile(r"""\s*(?:(['"])(?P<quoted>.+?)\1|(?P<plain>[^,]+)):(?P<file>[^,]+)(?:,|\Z)""")


def named_files(source: str) -> dict[str, Path] | None:
    """The file of each tensor, or None where `source` is a path."""
    files, position = {}, 0
    while position < len(source):
        if not (pair := _PAIR.match(source, position)):
            return None
        files[pair["quoted"] or pair["plain"].strip()] = Path(pair["file"].strip())
        position = pair.end()
    return None if not files or os.path.lexists(source) else files


def located(source: str, folder: Path) -> str:
    """The same source with absolute paths."""
    path = (folder / os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.lexists(path) or not (files := named_files(source)):
        return str(path)
    return ",".join(f"'{name}':{(folder / file.expanduser()).absolute()}" for name, file in files.items())
