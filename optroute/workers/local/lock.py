"""Who may use a device. A timing has it to itself."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from optroute.errors import Cancelled

POLL_SECONDS = 0.05
_LEAST_PATIENCE = 5.0
_PATIENCE_FACTOR = 4


class DeviceLock:
    """With `drain`, a timing waits for running jobs to end. Without, it goes ahead and its caller pauses them.

    While draining, no new build starts as long as a measuring job is under way. Builds and timings then come in
    waves; otherwise each timing would wait for a build of its own. A build that has taken far longer than any before
    is paused after all, so that one that hangs does not hold the others up.
    """

    def __init__(self, drain: bool) -> None:
        self._drain = drain
        self._changed = threading.Condition()
        self._sharing: dict[object, float] = {}
        """When each build began. Other work is always waited for, and has infinity."""
        self._longest_build = 0.0
        self._measuring: set[object] = set()
        self._holder: object | None = None

    @contextmanager
    def admitted(self, measuring: bool, cancel: threading.Event | None) -> Iterator[object]:
        """Share the device. Gives the ticket with which to get it alone."""
        ticket = object()
        try:
            with self._changed:
                if measuring:
                    self._measuring.add(ticket)
                self._wait(lambda: self._holder is None if measuring else self._open_to_builds(), cancel)
                began = self._sharing[ticket] = math.inf if measuring else time.monotonic()
            yield ticket
            self._longest_build = max(self._longest_build, time.monotonic() - began)
        finally:
            self.release(ticket)

    @contextmanager
    def admitted_if_free(self) -> Iterator[bool]:
        ticket = object()
        try:
            with self._changed:
                if free := not self._drain or self._open_to_builds():
                    self._sharing[ticket] = math.inf
            yield free
        finally:
            self.release(ticket)

    def acquire_exclusive(self, ticket: object, cancel: threading.Event | None) -> None:
        with self._changed:
            self._sharing.pop(ticket, None)
            self._changed.notify_all()
            self._wait(lambda: self._holder is None and not (self._drain and self._is_busy()), cancel)
            self._holder = ticket

    def release_exclusive(self, ticket: object) -> None:
        with self._changed:
            if self._holder is ticket:
                self._holder = None
            self._changed.notify_all()

    def release(self, ticket: object) -> None:
        with self._changed:
            self._sharing.pop(ticket, None)
            self._measuring.discard(ticket)
            self.release_exclusive(ticket)

    def _is_busy(self) -> bool:
        patience = max(_LEAST_PATIENCE, _PATIENCE_FACTOR * self._longest_build)
        return any(time.monotonic() - began < patience for began in self._sharing.values())

    def _open_to_builds(self) -> bool:
        return self._holder is None and not (self._drain and self._measuring)

    def _wait(self, ready: Callable[[], bool], cancel: threading.Event | None) -> None:
        while not (cancel and cancel.is_set()):
            if ready():
                return
            self._changed.wait(POLL_SECONDS)
        raise Cancelled
