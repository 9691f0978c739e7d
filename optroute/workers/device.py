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

JobKind = Literal["build", "measure"]
Exclusive = Callable[[], AbstractContextManager[object]]
"""Inside this context, nothing else of the study runs on the device."""
_USABLE_MEMORY = 0.7


@dataclass(frozen=True)
class Job:
    call: Callable[..., Any]
    """The work, which must pickle. A `measure` job is called with an `Exclusive`, and a `build` job with nothing."""
    kind: JobKind = "build"
    timeout: float | None = None
    """The job's seconds, less the worker's start and those in which the job was stopped, as for another's timing."""
    writes: Path | None = None
    """An empty folder that the job fills."""
    reads: Path | None = None
    """A folder that an earlier job filled."""
    shares_worker: bool = False
    """Whether its worker may have done such a job before, and is kept for another."""


@dataclass(frozen=True)
class Done:
    value: Any
    seconds: float
    peak_memory: int = 0
    cores: float = 1.0
    """How many cores the job kept busy, on average."""
    start_seconds: float = 0.0
    """The processor time that its worker needed to start, which `seconds` leaves out."""
    in_used_worker: bool = False


@dataclass(frozen=True)
class Resources:
    """One device's share of its machine, before any worker has started."""

    cores: float
    memory: float

    def builds(self, bytes_per_build: int, cores_per_build: int) -> int:
        by_memory = _USABLE_MEMORY * self.memory / max(bytes_per_build, 1)
        return max(1, int(min(by_memory, self.cores / cores_per_build) if cores_per_build else by_memory))


class Device(ABC):
    """One GPU, or one machine's CPU. Several threads may run jobs on it at once."""

    name: str
    host = ""
    """Devices of one host share its memory."""
    pauses_builds = False
    """Whether a timing pauses running builds instead of waiting for them. So it is where builds are long GPU work."""

    @abstractmethod
    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        """Run the job in a worker process. Raises what it raised, or `Crashed`, `TimedOut` or `Cancelled`."""

    def keep_ready(self, kind: JobKind, warm_up: Callable[[], None] | None, count: int) -> None:  # noqa: B027 (optional)
        """From now on, keep so many workers started ahead of need. Those that jobs share count, busy or not."""

    def capacity(self, bytes_per_build: int, cores_per_build: int = 1) -> int:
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
        value = job.call(nullcontext) if job.kind == "measure" else job.call()
        return Done(value, time.monotonic() - started)
