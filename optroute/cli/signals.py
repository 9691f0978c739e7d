"""Turning any number of stop signals, at any moment, into one orderly exit.

A handler's exception lands between any two instructions. A finaliser or a library may swallow it or raise another in
its place, and a lock that it leaves held can hang the clean-up. So it is raised again until it takes, and the process
ends regardless after a grace period, which a study survives as it does `kill -9`.
"""

from __future__ import annotations

import atexit
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

_GRACE_SECONDS = 10.0
_REMINDER_SECONDS = 0.25
_STANDARD_ERROR = 2


class _Stop(KeyboardInterrupt):
    """Libraries let a KeyboardInterrupt through, but if a plain one crosses an `exec`, Python later dies of SIGINT."""


@dataclass(frozen=True)
class Ending:
    message: str
    status: int


class SignalWatch:
    def __init__(self) -> None:
        self._endings: dict[int, Ending] = {}
        self._ending: Ending | None = None
        self._give_up_at = math.inf
        self._is_working = False
        self._has_told = False

    @property
    def has_fired(self) -> bool:
        return self._ending is not None

    def run(self, work: Callable[[], object], endings: dict[int, Ending]) -> None:
        """The first of these signals interrupts the work, and decides how the process ends."""
        self._endings = endings
        atexit.register(self._ignore_all)
        try:
            try:
                self._is_working = True
                for number in endings:
                    signal.signal(number, self._on_signal)
                work()
            finally:
                self._is_working = False
        except BaseException:
            self._is_working = False  # The signal may have landed in the `finally`.
            if not self._ending:
                raise
        if self._ending:
            self._tell(self._ending)
            sys.exit(self._ending.status)

    def _on_signal(self, number: int, _: object) -> None:
        if self._ending is None:
            self._ending = self._endings[number]
            self._start_reminders()
        if time.monotonic() > self._give_up_at:
            self._tell(self._ending)
            os._exit(self._ending.status)
        if self._is_working and self._give_up_at < math.inf and not _is_cleaning_up():
            raise _Stop

    def _start_reminders(self) -> None:
        sys.unraisablehook = lambda _: None  # Where a finaliser swallows the exception, Python prints it.
        signal.signal(signal.SIGALRM, self._on_signal)
        signal.setitimer(signal.ITIMER_REAL, _REMINDER_SECONDS, _REMINDER_SECONDS)
        self._give_up_at = time.monotonic() + _GRACE_SECONDS  # Last, so that a second signal raises nothing in here.

    def _tell(self, ending: Ending) -> None:
        if not self._has_told:
            self._has_told = True  # If the write blocks, the next reminder passes it by.
            with suppress(OSError):
                os.write(_STANDARD_ERROR, f"{ending.message}\n".encode())

    def _ignore_all(self) -> None:
        """Python is about to put back the default handlers, under which a late signal would change the exit status."""
        for number in (*self._endings, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)


def _is_cleaning_up() -> bool:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
