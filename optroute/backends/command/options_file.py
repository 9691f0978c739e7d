"""A route's options in the file that its compiler reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

NVCC_FILE, RESPONSE_FILE = "nvcc.options", "flags.rsp"
_PLAIN = re.compile(r"[\w@%+=:,./-]+")


def write_options(flags: Sequence[str], compiler: str, folder: Path) -> str:
    """Gives the name of the file, for `nvcc --options-file FILE` or `gcc @FILE`."""
    name = NVCC_FILE if "nvcc" in Path(compiler).name else RESPONSE_FILE
    if name == NVCC_FILE:
        # nvcc escapes the bare quotes of its command line before it reads them, but not those of a file.
        flags = [re.sub(r'(?<!\\)"', r'\\"', flag) for flag in flags]
    (folder / name).write_text("".join(f"{_quoted(flag)}\n" for flag in flags), encoding="utf-8")
    return name


def _quoted(flag: str) -> str:
    return flag if _PLAIN.fullmatch(flag) else '"' + re.sub(r'["\\]', r"\\\g<0>", flag) + '"'
