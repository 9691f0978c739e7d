"""A device of this machine."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from optroute.errors import Cancelled, MachineFault, RouteFailed, TimedOut
from optroute.hardware.host import available_memory, usable_cores
from optroute.units import format_duration
from optroute.workers.device import Device, Done, Job, JobKind, Resources
from optroute.workers.local.lock import POLL_SECONDS, DeviceLock
from optroute.workers.local.process import WorkerProcess

_LONGEST_START = 300.0
_STAGGER_SECONDS = 1.0
"""The pause between builders that begin on a GPU. Many that load their kernels at once stall each other."""
_MOST_GROWTH = 1.5
_STOPPED_SECONDS = 1.0
"""A poll that takes longer shows that the study was stopped or frozen meanwhile, as a batch scheduler may do."""


class _SpoiltTiming(Exception):
    """The study was stopped during it."""


class LocalDevice(Device):
    """One GPU of this machine, or its CPU.

    Args:
        gpu: The one entry of `CUDA_VISIBLE_DEVICES` that its workers get. None leaves the variable alone.
        pause_builds: Whether a timing pauses running builds instead of waiting for them to end.
        siblings: How many devices share this machine's cores and memory.
    """

    def __init__(self, gpu: str | None = None, pause_builds: bool = False, siblings: int = 1) -> None:
        self.name = "cpu" if gpu is None else f"gpu:{gpu}"
        self._environment = {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        self.pauses_builds = pause_builds
        self.resources = Resources(usable_cores() / siblings, available_memory() / siblings)
        self._device_lock = DeviceLock(drain=not pause_builds)
        self._lock = threading.RLock()
        self._processes: set[WorkerProcess] = set()
        self._timing: WorkerProcess | None = None
        self._spares: dict[JobKind, deque[WorkerProcess]] = {"build": deque(), "measure": deque()}
        self._shared: set[WorkerProcess] = set()
        self._resting: deque[WorkerProcess] = deque()
        """The shared workers that wait for their next job."""
        self._next_turn = {"warm up": 0.0, "first build": 0.0}
        self._wanted: dict[JobKind, tuple[Callable[[], None] | None, int]] = {"build": (None, 0), "measure": (None, 0)}

    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        while True:
            with suppress(_SpoiltTiming):
                return self._run(job, cancel)

    def _run(self, job: Job, cancel: threading.Event | None) -> Done:
        with self._device_lock.admitted(job.kind == "measure", cancel) as ticket:
            process, is_kept = self._take(job), False
            is_used = process.first_peak_memory is not None
            try:
                if job.shares_worker and not is_used and (cancel or threading.Event()).wait(self._turn("first build")):
                    raise Cancelled
                done = self._converse(process, job, ticket, cancel)
                is_kept = job.shares_worker and self._keep(process, done.peak_memory)
                return replace(done, in_used_worker=is_used)
            except RouteFailed as failure:
                log = process.end()
                failure.log, failure.in_used_worker = failure.log or log, is_used
                raise
            finally:
                if not is_kept:
                    self._end(process)

    def keep_ready(self, kind: JobKind, warm_up: Callable[[], None] | None, count: int) -> None:
        with self._lock:
            self._wanted[kind] = warm_up, count
            surplus = [self._spares[kind].pop() for _ in range(len(self._spares[kind]) - self._spares_wanted(kind))]
            if kind == "build":
                surplus += [self._resting.pop() for _ in range(min(len(self._resting), len(self._shared) - count))]
            self._top_up(kind)
        self._end(*surplus)

    def capacity(self, bytes_per_build: int, cores_per_build: int = 1) -> int:
        return self.resources.builds(bytes_per_build, cores_per_build)

    def idle_host(self) -> AbstractContextManager[bool]:
        return self._device_lock.admitted_if_free()

    def close(self) -> None:
        with self._lock:
            self._wanted = dict.fromkeys(self._wanted, (None, 0))
            spares = [spare.pop() for spare in (*self._spares.values(), self._resting) for _ in range(len(spare))]
        self._end(*spares)

    def _converse(self, process: WorkerProcess, job: Job, ticket: object, cancel: threading.Event | None) -> Done:
        process.send((job.call, job.kind))
        seconds, has_started = 0.0, False
        while True:
            started = time.monotonic()
            ready = process.channel.poll(POLL_SECONDS)
            waited = time.monotonic() - started
            if (was_stopped := waited > _STOPPED_SECONDS) and self._timing is process:
                raise _SpoiltTiming
            seconds += 0 if process.paused or was_stopped else waited
            if not ready:
                if cancel and cancel.is_set():
                    raise Cancelled
                if not has_started and seconds > _LONGEST_START:
                    raise MachineFault(f"A worker had not started after {format_duration(_LONGEST_START)}.")
                if has_started and job.timeout is not None and seconds > job.timeout:
                    step = "build" if job.kind == "build" else "run"
                    raise TimedOut(f"the {step} had not ended after {format_duration(job.timeout)}")
                continue
            kind, content = _receive(process)
            if kind == "done":
                return Done(content[0], seconds, *content[1:])
            if kind == "raised":
                raise content
            if kind == "started":
                seconds, has_started = 0.0, True
                with self._lock:  # Only now, since workers that start together slow each other.
                    self._top_up(job.kind)
            elif kind == "acquire_exclusive":
                self._device_lock.acquire_exclusive(ticket, cancel)
                self._pause_all_but(process)
                process.send("go")
            else:
                self._resume_all_after(process)
                self._device_lock.release_exclusive(ticket)

    def _take(self, job: Job) -> WorkerProcess:
        with self._lock:
            process = self._first_alive(self._resting) if job.shares_worker else None
            process = process or self._first_alive(self._spares[job.kind]) or self._start(job.kind)
            if job.shares_worker:
                self._shared.add(process)
            return process

    def _first_alive(self, idle: deque[WorkerProcess]) -> WorkerProcess | None:
        while idle and idle[0].channel.poll():  # An idle worker says nothing unless it has failed or been killed.
            self._end(idle.popleft())
        return idle.popleft() if idle else None

    def _keep(self, process: WorkerProcess, peak_memory: int) -> bool:
        """Keep a worker for another job, unless it has grown as if it leaked."""
        with self._lock:
            process.first_peak_memory = process.first_peak_memory or peak_memory
            if is_kept := peak_memory <= _MOST_GROWTH * process.first_peak_memory:
                self._resting.append(process)
            return is_kept

    def _spares_wanted(self, kind: JobKind) -> int:
        """One is left for a job that needs a fresh worker."""
        wanted = self._wanted[kind][1]
        return max(min(wanted, 1), wanted - len(self._shared)) if kind == "build" else wanted

    def _top_up(self, kind: JobKind) -> None:
        while not self._timing and len(self._spares[kind]) < self._spares_wanted(kind):
            self._spares[kind].append(self._start(kind, self._turn("warm up") if kind == "build" else 0.0))

    def _turn(self, step: str) -> float:
        """The seconds that a builder must wait before this step."""
        with self._lock:
            delay = max(0.0, self._next_turn[step] - time.monotonic())
            self._next_turn[step] = time.monotonic() + delay + (_STAGGER_SECONDS if self.pauses_builds else 0.0)
            return delay

    def _start(self, kind: JobKind, delay: float = 0.0) -> WorkerProcess:
        process = WorkerProcess(self._wanted[kind][0], self._environment, delay)
        self._processes.add(process)
        if self._timing:
            process.pause()
        return process

    def _end(self, *processes: WorkerProcess) -> None:
        with self._lock:
            self._processes.difference_update(processes)
            self._shared.difference_update(processes)
        for process in processes:
            process.dismiss()
        for process in processes:
            process.end()
        for process in processes:
            self._resume_all_after(process)

    def _pause_all_but(self, timing: WorkerProcess) -> None:
        with self._lock:
            self._timing = timing
            for process in self._processes - {timing}:
                process.pause()

    def _resume_all_after(self, timing: WorkerProcess) -> None:
        with self._lock:
            if self._timing is timing:
                self._timing = None
                for process in self._processes:
                    process.resume()
                for kind in self._spares:
                    self._top_up(kind)


def _receive(process: WorkerProcess) -> tuple[str, Any]:
    try:
        return process.channel.recv()
    except (EOFError, OSError):
        raise process.cause_of_death() from None
