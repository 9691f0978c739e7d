"""How far a step of the set-up has got. The step runs in a worker, so it tells the parent through a file."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any

_file: ContextVar[Path | None] = ContextVar("file", default=None)


def telling_progress_to(file: Path, call: Callable[[], Any]) -> Any:
    context = copy_context()
    context.run(_file.set, file)
    return context.run(call)


def tell_progress(share: float) -> None:
    if file := _file.get():
        with suppress(OSError), file.open("r+") as opened:  # It is written in place, so no reader finds it empty.
            opened.write(f"{min(share, 1):.3f}")


def progress_in(file: Path) -> float | None:
    """None until the step has told any."""
    with suppress(OSError, ValueError):
        return float(file.read_text())
    return None
