"""The contract between the study loop and a place where jobs run."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Role = Literal["build", "measure"]


@dataclass(frozen=True)
class Job:
    call: Callable[..., Any]
    """Picklable. A `measure` job is called with one argument, a `backends.base.Exclusive`; a `build` job with none."""
    role: Role = "build"
    timeout: float | None = None
    """Seconds, not counting those in which the job was held back for another's timing."""
    writes: Path | None = None
    """An empty folder that the job fills."""


@dataclass(frozen=True)
class Done:
    value: Any
    seconds: float
    peak_memory: int = 0


class Device(ABC):
    """One GPU, or one machine's CPU. Several threads may run jobs on it at once."""

    name: str

    @abstractmethod
    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        """Run the job in a fresh process. Raises what it raised, or `Crashed`, `TimedOut` or `Cancelled`."""

    def keep_ready(self, role: Role, warm_up: Callable[[], None], count: int) -> None:  # noqa: B027 (optional)
        """From now on, keep so many workers started ahead of need."""

    def capacity(self, bytes_per_build: int) -> int:
        """The most builds that its cores and memory allow at once."""
        return 1

    def idle_host(self) -> AbstractContextManager[bool]:
        """Gives whether the caller may compute now without disturbing a timing, and holds timings back if so."""
        return nullcontext(True)

    def close(self) -> None:  # noqa: B027 (optional)
        """End every worker."""


class InlineDevice(Device):
    """The caller's own thread, with no isolation."""

    name = "cpu"

    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        started = time.monotonic()
        value = job.call(nullcontext) if job.role == "measure" else job.call()
        return Done(value, time.monotonic() - started)
