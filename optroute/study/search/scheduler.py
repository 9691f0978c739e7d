"""The search loop. One thread proposes and stores, and each run waits for its workers in a thread of its own."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from weakref import WeakSet

from optroute.errors import Cancelled, DeviceLost, MachineFault
from optroute.space import Key
from optroute.study import advice, pacing, ranking
from optroute.study.search.device_state import DeviceState
from optroute.study.search.faults import FaultPolicy, lacked_memory, lose_device, was_overloaded
from optroute.study.search.proposer import Proposer
from optroute.study.search.task import Task, TaskRun
from optroute.study.search.trial_writer import TrialWriter
from optroute.study.state import Study
from optroute.study.storage.builds import Build

_TICK_SECONDS = 0.1
_CLEARLY_SLOW = 1.5
_MOST_THREADS = 1024
_REBUILD_SHARE = 0.1


class Scheduler:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._states = [
            DeviceState(device, study.plan.limits.jobs, study.plan.backend.initial_concurrency)
            for device in study.devices
        ]
        self._writer = TrialWriter(study)
        self._faults = FaultPolicy(study)
        self._proposer = Proposer(study)
        self._tasks: deque[Task] = deque()
        self._running: dict[Future[None], TaskRun] = {}
        self._runs: WeakSet[TaskRun] = WeakSet()
        """Those that are running, even one that a signal kept from being entered there."""
        self._is_open = False

    def reason_to_stop(self) -> str | None:
        reason = pacing.reason_to_stop(self._study, len(self._pending()), self._proposer.has_cheap)
        return reason or ("there is no route left to try" if self._proposer.is_exhausted else None)

    def has_work(self) -> bool:
        if self.reason_to_stop() is None and self._study.trials and (key := self._propose()) is not None:
            self._proposer.put_back(key)
        return self.reason_to_stop() is None

    def run(self) -> None:
        study, default_key = self._study, self._study.space.default_key
        if study.default is None:
            self._tasks.append(Task(default_key, alone=True))
        elif not study.default.failure and not study.builds_of(default_key):
            self._tasks.append(Task(default_key, "baseline", alone=True))
        for state in self._states:
            if state.device.pauses_builds:  # Such workers take long to start, and do so during the default's build.
                self._keep_spares(state)
        with ThreadPoolExecutor(_MOST_THREADS) as threads:
            try:
                while self._step(threads):
                    pass
            finally:
                for run in list(self._runs):
                    run.cancel()
                wait(self._running)
                self._salvage()
        study.tidy()  # Not after an interrupt, which may have left a stored trial out of those in memory.
        if len(study.trials) == 1 and self.reason_to_stop() == pacing.OUT_OF_TIME:
            advice.warn_of_too_little_time(study, self._concurrency())

    def _step(self, threads: ThreadPoolExecutor) -> bool:
        """Start what fits and settle what has ended. Gives whether the search goes on."""
        if not self._is_open and not self._running and not self._tasks:
            self._open()
        if self._study.builds_artifacts and self._is_out_of_time():
            return False
        for state in self._states:
            while not state.retries.is_resting and (task := self._next_task(state)):
                self._start(task, state, threads)
                if not self._study.builds_artifacts:
                    break
        self._study.running = len(self._pending())
        self._cancel_overdue()
        if not self._running:
            if self.reason_to_stop() and not (self._tasks and self._fits(self._tasks[0])):
                return False
            time.sleep(_TICK_SECONDS)
        for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
            self._settle(future)
        return True

    def _is_out_of_time(self) -> bool:
        has_trial_under_way = any(run.task.purpose == "trial" for run in self._running.values())
        return (pacing.overtime_left if has_trial_under_way else pacing.search_seconds_left)(self._study) <= 0

    def _cancel_overdue(self) -> None:
        """Start again what began before any route had set the timeout, and has outlasted it since."""
        if not self._study.builds_artifacts:
            return
        timeout = self._study.timeout() or math.inf
        for run in self._running.values():
            if timeout < min(run.evaluator.timeout or math.inf, time.monotonic() - run.started):
                run.cancel()

    def _open(self) -> None:
        """The default is known, so the states can widen."""
        study, self._is_open = self._study, True
        for state in self._states:
            state.start(self._baseline())
            self._keep_spares(state)
        concurrency = self._concurrency()
        if self._baseline() and study.store.state.get("default_builds", 1) < 2 and not self.reason_to_stop():
            affordable = pacing.trial_seconds(study) / concurrency < _REBUILD_SHARE * pacing.search_seconds_left(study)
            self._tasks.extend([Task(study.space.default_key, "baseline")] if affordable else [])
        advice.announce(study, concurrency)

    def _next_task(self, state: DeviceState) -> Task | None:
        here = [run for run in self._running.values() if run.state is state]
        on_host = self._on_host_of(state)
        if any(run.task.alone for run in on_host):
            return None
        if self._is_open and self._baseline() and (self._tasks or not self.reason_to_stop()):
            retiming = any(run.task.purpose == "retime" for run in here)
            if state.drift.is_due and not retiming:
                return Task(self._study.space.default_key, "retime")
            if not state.drift.is_known:
                return None
        if _is_full(state, here):
            return None
        while self._tasks and not self._fits(self._tasks[0]):
            self._tasks.popleft()
        task = next((task for task in self._tasks if task.state in (None, state)), None)
        if task and not self._gives_way(task):
            if task.alone and on_host:
                return None
            self._tasks.remove(task)
            return task
        if not self._is_open or self.reason_to_stop():
            return None
        with state.device.idle_host() as idle:
            key = self._propose() if idle else None
        return None if key is None else Task(key)

    def _gives_way(self, task: Task) -> bool:
        """The default's second build is cold, so the cheap routes start before it."""
        return task.purpose == "baseline" and self._is_open and self._proposer.has_cheap and not self.reason_to_stop()

    def _on_host_of(self, state: DeviceState) -> list[TaskRun]:
        return [run for run in self._running.values() if run.state.device.host == state.device.host]

    def _fits(self, task: Task) -> bool:
        return not self._is_open or pacing.fits(self._study, cheap=task.key in self._proposer.cheap)

    def _propose(self) -> Key | None:
        return self._proposer.take(self._pending(), self._concurrency())

    def _concurrency(self) -> int:
        return sum(state.concurrency.now for state in self._states)

    def _start(self, task: Task, state: DeviceState, threads: ThreadPoolExecutor) -> None:
        evaluator = self._study.evaluator(state.device, threading.Event())
        run = TaskRun(task, state, evaluator, self._writer.claims, self._baseline(), _clearly_slow(self._study, state))
        self._runs.add(run)
        run.builds_finished_before, run.concurrency = state.finished_builds, state.concurrency.now
        building = [a for a in (*self._running.values(), run) if a.state is state and a.task.purpose != "retime"]
        for neighbour in building:
            neighbour.neighbours = max(neighbour.neighbours, len(building) - 1)
        for other in self._on_host_of(state):
            other.shared_host = run.shared_host = True
        if self._study.builds_artifacts:
            future = threads.submit(run.run)
        else:
            run.run()  # A function is called in the caller's own thread.
            future = Future()
            future.set_result(None)
        self._running[future] = run

    def _settle(self, future: Future[None]) -> None:
        run = self._running.pop(future)
        try:
            future.result()
        except Cancelled:
            self._requeue(run, run.task)
        except MachineFault as fault:
            self._requeue(run, run.task)
            self._blame_machine(fault, run.state)
        else:
            self._accept(run)
        self._tasks.extend(duplicate.task for duplicate in self._writer.resolve_duplicates())
        self._study.tidy()
        self._proposer.is_exhausted = False  # A sweep may have more to propose, now that it knows more.

    def _accept(self, run: TaskRun) -> None:
        study, state, purpose = self._study, run.state, run.task.purpose
        if run.failure and state not in self._states:
            self._requeue(run, run.task)
            return
        if was_overloaded(run):
            state.concurrency.overloaded(run.neighbours + 1)
            alone = lacked_memory(run) or state.concurrency.is_fixed
            self._requeue(run, replace(run.task, alone=alone, failed_among=run.neighbours + 1))
            study.listener.note(
                f"Parallel builds crowded {state.device.name}. Going on with {state.concurrency.now} at once."
            )
            return
        if purpose == "trial":
            self._accept_trial(run)
        elif purpose == "retime":
            assert run.measured and study.default
            state.drift.observe(run.measured.costs, study.default.costs, run.measured.seconds)
            self._writer.note_timing_cost(run.measured, state)
        else:
            self._accept_default_build(run)
        state.finished_builds += run.build is not None

    def _accept_trial(self, run: TaskRun) -> None:
        study, state = self._study, run.state
        self._writer.enter(run)
        state.retries.faults = 0
        if run.task.key == study.space.default_key:
            if run.failure:
                why = str(run.failure).rstrip(".") or "no reason was given"
                study.warn(f"The default route fails ({run.failure.failure}): {why}. No speed-up will be claimed.")
            elif run.measured:
                state.drift.observe(run.measured.costs, run.measured.costs, run.measured.seconds)
        elif run.build and study.builds_artifacts and not (run.task.alone or run.build.cached):
            state.concurrency.finished(run.build.seconds, run.concurrency)
            self._keep_spares(state)
        if run.failure and run.task.failed_among:
            state.concurrency.restore(run.task.failed_among)
        is_last = not self._pending() and self.reason_to_stop() is not None
        for suspect in self._states:
            if self._faults.wants_health_check(suspect.device, is_last):
                self._tasks.appendleft(Task(study.space.default_key, "health_check", state=suspect))

    def _accept_default_build(self, run: TaskRun) -> None:
        study, known = self._study, self._study.builds.of(run.task.key)
        is_new = run.build and all(run.build.files != build.files for build in known)
        if run.build and is_new and run.task.purpose == "baseline" and not run.failure:
            study.builds.keep(run.build)
        else:
            self._writer.drop(run)
        if run.task.purpose == "baseline":
            study.store.put(default_builds=study.store.state.get("default_builds", 1) + 1)
        if run.failure and (run.task.purpose == "health_check" or not known):
            withdrawn = self._writer.withdraw(self._faults.streak(run.state.device))
            self._tasks.extend([run.task, *(Task(trial.key) for trial in withdrawn)])
            why = f"The default route worked before and now fails ({run.failure})"
            self._give_up(run.state, MachineFault(f"{why}, so the routes that just failed are not to blame."))

    def _requeue(self, run: TaskRun, task: Task) -> None:
        self._writer.drop(run)
        if task.purpose != "retime" and task.state in (None, *self._states):
            self._tasks.append(task)

    def _blame_machine(self, fault: MachineFault, state: DeviceState) -> None:
        """Rest the device and try again, unless the fault lasts."""
        may_pass = self._study.builds_artifacts and not isinstance(fault, DeviceLost)
        if state not in self._states or (
            may_pass and state.retries.is_resting
        ):  # Faults that come together count once.
            return
        if may_pass and state.retries.allow_another():
            self._study.listener.warn(f"{str(fault).rstrip('.')}. Trying again.")
        else:
            self._give_up(state, fault)

    def _give_up(self, state: DeviceState, fault: MachineFault) -> None:
        """Go on without the device, or stop if it is the last."""
        if len(self._states) == 1:
            raise fault
        self._states.remove(state)
        self._tasks = deque(task for task in self._tasks if task.state is not state)
        lose_device(self._study, state.device, fault)

    def _salvage(self) -> None:
        """Store the trials that ended just as the search did, and drop the rest."""
        for future, run in self._running.items():
            if future.exception() is None and run.task.purpose == "trial" and not run.failure:
                self._writer.enter(run)
            else:
                self._writer.drop(run)
        self._running.clear()
        self._writer.resolve_duplicates()
        self._study.running = 0

    def _pending(self) -> list[Key]:
        tasks = (*(run.task for run in (*self._running.values(), *self._writer.duplicates)), *self._tasks)
        return [task.key for task in tasks if task.purpose == "trial"]

    def _baseline(self) -> Build | None:
        default = self._study.default
        builds = self._study.builds.of(default.key) if default and not default.failure else []
        return builds[0] if builds else None

    def _keep_spares(self, state: DeviceState) -> None:
        evaluator, limit = self._study.evaluator(state.device), self._study.plan.limits.trials
        to_come = math.inf if limit is None else limit - len(self._study.trials) - len(self._running)
        for role, count in state.spares(self._is_open).items():
            evaluator.keep_ready(role, int(min(count, max(1, to_come))))


def _clearly_slow(study: Study, state: DeviceState) -> float | None:
    """The latency beyond which a rough timing will do, where latency alone is to be lowered."""
    objective = study.plan.objective
    if not study.plan.backend.latency_in_ms or not objective.metrics - {"memory", "size"} <= {"latency"}:
        return None
    best = ranking.best(study.trials)
    by_latency = [goal.name for goal in objective.goals] in ([""], ["latency"]) and not objective.goals[0].maximise
    return _CLEARLY_SLOW * best.costs[0] * state.drift.scale() if best and by_latency else None


def _is_full(state: DeviceState, runs: list[TaskRun]) -> bool:
    """Where timings pause builds, the next build need not wait for the last one's timing."""
    busy = [run for run in runs if run.task.purpose != "retime"]
    building = [run for run in busy if run.build is None] if state.device.pauses_builds else busy
    return len(building) >= state.concurrency.now or len(busy) >= 2 * state.concurrency.now
