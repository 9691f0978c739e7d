"""Whole studies on a synthetic device, in simulated time. The scheduler, the budget and the confirmation are real."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

import optroute
from optroute.backends.base import Backend, Built, Description
from optroute.errors import Cancelled
from optroute.evaluation.base import Measurement
from optroute.objective import Objective
from optroute.samplers.importance import Importance
from optroute.space import Route
from optroute.study.events import Listener
from optroute.study.plan import Limits, Plan
from optroute.study.result import Result
from optroute.study.run import run_study
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.store import Store
from optroute.workers.device import Device, Done, Job

SPACE = optroute.Space([optroute.Knob("route", list(range(400)), default=0)])
_STEP = 0.5
_STAGGER = 1.0


@dataclass(frozen=True)
class Host:
    """Times are in seconds."""

    build: float
    """Alone, in a fresh process."""
    timing: float
    set_up: float = 1.0
    jobs: int = 1
    later_build: float | None = None
    """In a builder that has built before. With this, the device is a GPU whose timings pause its builds."""
    noise: float = 0.0
    build_spread: float = 0.15
    finalist_extra: float = 0.0
    samples: float = 0.0
    """To check all of them for a finalist."""
    finalist_checks: float = 4 / 3
    """How many times longer a finalist's check takes than one in the search, which leaves samples out."""


class Clock:
    """Only the main thread moves it, and only while every other thread is waiting for it."""

    def __init__(self) -> None:
        self.now = 0.0
        self._wakers: dict[threading.Event, Callable[[], bool]] = {}
        self._alarms: dict[threading.Event, float] = {}

    def pass_until(self, is_over: Callable[[], bool], cancel: threading.Event | None) -> None:
        if threading.current_thread() is threading.main_thread():
            while not is_over():
                self.advance(0.05)
            return
        waker = threading.Event()
        self._wakers[waker] = is_over
        while not waker.wait(0.05) and not (
            cancel and cancel.is_set()
        ):  # A cancelled job ends with no step of the clock.
            pass
        self._wakers.pop(waker, None)

    def advance(self, seconds: float) -> None:
        self.now += seconds
        for event, due in self._alarms.items():
            if due <= self.now:
                event.set()

    def alarm(self, seconds: float, event: threading.Event) -> SimpleNamespace:
        self._alarms[event] = self.now + seconds
        return SimpleNamespace(cancel=lambda: self._alarms.pop(event))

    def wait(self, futures: Collection[Future[None]], timeout: float | None = None, *_: Any) -> Any:
        if timeout is not None:
            self._let_threads_run(futures)
            self.advance(_STEP if futures else 0.0)
        self._let_threads_run(futures)
        return wait(futures, None if timeout is None else 0)

    def threads(self, most: int) -> ThreadPoolExecutor:
        """Each task runs until it waits before the next may start, so that a seed gives one order of events."""
        pool, started = ThreadPoolExecutor(most), []
        submit = pool.submit

        def in_turn(task: Callable[[], None]) -> Future[None]:
            started[:] = [*(future for future in started if not future.done()), submit(task)]
            self._let_threads_run(started)
            return started[-1]

        pool.submit = in_turn  # type: ignore[assignment]
        return pool

    def _let_threads_run(self, futures: Collection[Future[None]]) -> None:
        while True:
            while len(self._wakers) < sum(not future.done() for future in futures):
                time.sleep(1e-4)
            due = next((waker for waker, is_over in list(self._wakers.items()) if is_over()), None)
            if due is None:
                return
            self._wakers.pop(due, None)
            due.set()


@dataclass(eq=False)
class SimulatedDevice(Device):
    host_kind: Host
    clock: Clock
    gain_of: Callable[[int], float]
    rng: np.random.Generator
    fresh_builds: list[int] = field(default_factory=list)
    """The route of each build that had a process of its own."""
    _building: int = 0
    _idle_builders: int = 0
    _busy_until: float = 0.0
    _paused: float = 0.0
    _next_first_build: float = 0.0

    name = "simulated"

    def __post_init__(self) -> None:
        self.pauses_builds = self.host_kind.later_build is not None

    def capacity(self, bytes_per_build: int, cores_per_build: int = 1) -> int:
        return self.host_kind.jobs

    def keep_ready(self, kind: str, warm_up: Any, count: int) -> None:
        if kind == "build":
            self._idle_builders = min(self._idle_builders, max(0, count - self._building))

    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        return self._build(job, cancel) if job.kind == "build" else self._measure(job, cancel)

    def _build(self, job: Job, cancel: threading.Event | None) -> Done:
        host, is_used = self.host_kind, job.shares_worker and self._idle_builders > 0
        self._idle_builders -= is_used
        crowd = 1 + 0.4 * min(1.0, self._building / 6) if self.pauses_builds and not is_used else 1
        seconds = (
            ((is_used and host.later_build) or host.build) * crowd * math.exp(host.build_spread * self.rng.normal())
        )
        begins = self.clock.now
        if self.pauses_builds and job.shares_worker and not is_used:
            begins = max(begins, self._next_first_build)
            self._next_first_build = begins + _STAGGER
        ends = begins + seconds - self._paused
        self._building += 1
        try:
            self._pass_until(lambda: ends + self._paused, cancel)
        finally:
            self._building -= 1
        self._idle_builders += job.shares_worker
        built = job.call()
        if not job.shares_worker:
            self.fresh_builds.append(built.details["route"])
        return Done(built, seconds, in_used_worker=is_used)

    def _measure(self, job: Job, cancel: threading.Event | None) -> Done:
        """On a GPU, a third of a timing has the device to itself, and elsewhere all of it."""
        host, request = self.host_kind, job.call.args[0]  # type: ignore[attr-defined]
        samples = host.samples / (host.finalist_checks if request.in_search else 1)
        check = 0.0 if request.check == "none" else 0.2 * host.timing + samples
        own = host.timing + (0.0 if request.in_search else host.finalist_extra)
        alone = own / 3 if self.pauses_builds else own
        ends = self._busy_until = max(self._busy_until, self.clock.now + check + own - alone) + alone
        self._paused += alone
        latency = (1 + host.noise * self.rng.normal()) / self.gain_of(request.route["route"])
        self._pass_until(lambda: ends, cancel)
        saved = host.finalist_extra * request.in_search
        return Done(Measurement({"latency": latency}, check_seconds=check, seconds_saved=saved), check + own)

    def _pass_until(self, end: Callable[[], float], cancel: threading.Event | None) -> None:
        self.clock.pass_until(lambda: self.clock.now >= end() or bool(cancel and cancel.is_set()), cancel)
        if self.clock.now < end():
            raise Cancelled


class _Compiler(Backend):
    """No two builds are the same file. The device makes up the timings."""

    name = "simulated"
    artifact_name = "artifact"

    def describe(self) -> Description:
        return Description(SPACE)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        artifact.write_text(str(artifact))
        return Built(details=dict(route))

    def open(self, route: Route, artifact: Path, details: Any) -> Any:
        raise NotImplementedError


class _KeptCompiler(_Compiler):
    keeps_builders = True


def simulated_study(
    host: Host,
    budget: float,
    gain_of: Callable[[int], float],
    folder: Path,
    seed: int = 0,
    can_resume: bool = False,
    limit: str = "budget",
    **plan: Any,
) -> tuple[Result, SimulatedDevice]:
    """Start or resume a study that tries the routes 0, 1, 2 and so on. `gain_of` gives each one's true speed-up."""
    clock, study = Clock(), StudyFolder(folder)
    device = SimulatedDevice(host, clock, gain_of, np.random.default_rng(seed))
    backend = _KeptCompiler() if device.pauses_builds else _Compiler()
    first = [{"route": route} for route in SPACE.knobs[0].values]
    clock.advance(host.set_up)
    planned = Plan(
        backend,
        [device],
        SPACE,
        Objective(),
        replace(Limits(jobs=host.jobs), **{limit: budget}),
        "random",
        seed,
        first=first,
        started=0.0,
        **plan,
    )
    in_memory = patch("optroute.study.run.Database.create", lambda path, header, **state: Store(header))
    factor = patch.object(Plan, "final_check_factor", host.finalist_checks)
    with study.locked(), _in_simulated_time(clock), factor, nullcontext() if can_resume else in_memory:
        return run_study(planned, study, Listener()), device


@contextmanager
def _in_simulated_time(clock: Clock) -> Iterator[None]:
    simulated = SimpleNamespace(monotonic=lambda: clock.now, sleep=clock.advance)
    timed = ("meter", "confirm.remeasure", "search.scheduler", "search.task", "search.device_state", "search.faults")
    with ExitStack() as stack:
        for module in timed:
            stack.enter_context(patch(f"optroute.study.{module}.time", simulated))
        stack.enter_context(patch("optroute.study.search.scheduler.ThreadPoolExecutor", clock.threads))
        stack.enter_context(patch("optroute.study.search.scheduler.wait", clock.wait))
        stack.enter_context(patch("optroute.study.confirm.remeasure.start_alarm", clock.alarm))
        stack.enter_context(patch("optroute.study.confirm.evidence.importance_of", lambda *_: Importance()))
        stack.enter_context(patch("os.fsync"))
        yield
