"""Following the steps of a set-up, so that none of them is silent for long."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from optroute.progress import Step, progress_in, repeating, telling_progress_to
from optroute.workers.scratch import private_folder

_tracker: ContextVar[_Tracker | None] = ContextVar("tracker", default=None)


class _Tracker:
    def __init__(self, doing: str, hearers: Sequence[Callable[[Step], None]], file: Path) -> None:
        self.running, self.file = [doing], file
        self._hearers, self._started, self._lock = hearers, time.monotonic(), threading.Lock()

    def tell(self) -> None:
        with self._lock:
            latest = Step(self.running[-1], time.monotonic() - self._started, *progress_in(self.file))
            for hear in self._hearers:
                hear(latest)


@contextmanager
def tracked(*hearers: Callable[[Step], None], doing: str = "setting up") -> Iterator[None]:
    """The hearers learn of each step inside this as it begins, goes on and ends. `doing` names the time between."""
    with private_folder() as folder:
        token = _tracker.set(tracker := _Tracker(doing, hearers, folder / "progress"))
        try:
            with repeating(tracker.tell):
                yield
        finally:
            _tracker.reset(token)


@contextmanager
def step(doing: str) -> Iterator[None]:
    if not (tracker := _tracker.get()):
        yield
        return
    tracker.running.append(doing)
    try:
        tracker.file.write_text("")
        tracker.tell()
        yield
        tracker.tell()
        tracker.file.write_text("")
    finally:
        tracker.running.remove(doing)


def telling_progress(call: Callable[[], Any]) -> Callable[[], Any]:
    """The call, with its progress heard. It must run on this host."""
    return partial(telling_progress_to, tracker.file, call) if (tracker := _tracker.get()) else call
