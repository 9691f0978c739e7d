"""How far a step of the set-up has got. The step runs in a worker, so it tells the parent through a file."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.text import counted

_HEARTBEAT_SECONDS = 0.5
_file: ContextVar[Path | None] = ContextVar("file", default=None)


@dataclass(frozen=True)
class Step:
    doing: str
    """Its name, such as `running the loader`. It is stored, so it must quote nothing of the user's."""
    seconds: float
    """The time since the first step began."""
    share: float | None = None
    samples: int | None = None
    """The count so far, where the total is unknown."""

    def __str__(self) -> str:
        if self.share is not None:
            return f"{self.doing} ({self.share:.0%})"
        return f"{self.doing} ({counted(self.samples, 'sample')})" if self.samples else self.doing


def telling_progress_to(file: Path, call: Callable[[], Any]) -> Any:
    context = copy_context()
    context.run(_file.set, file)
    return context.run(call)


def tell_progress(share: float | None = None, samples: int | None = None) -> None:
    if file := _file.get():
        with suppress(OSError), file.open("r+") as opened:  # It is written in place, so no reader finds it empty.
            opened.write(json.dumps([share and min(share, 1), samples]).ljust(64))


def progress_in(file: Path) -> tuple[float | None, int | None]:
    with suppress(OSError, ValueError):
        share, samples = json.loads(file.read_text())
        return share, samples
    return None, None


@contextmanager
def repeating(call: Callable[[], None]) -> Iterator[None]:
    """Call it on the way in, often from a thread meanwhile, and on the way out."""
    stop = threading.Event()

    def until_stopped() -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            call()

    call()
    thread = threading.Thread(target=until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        call()
