"""What runs where, and when. One thread proposes and stores, and each task waits for its workers in its own."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from weakref import WeakSet

from optroute.errors import Cancelled, MachineFault
from optroute.space import Key
from optroute.study import advice, ranking
from optroute.study.budget import Budget
from optroute.study.evaluator import Evaluator, Measured, SearchTiming
from optroute.study.events import Reporter
from optroute.study.ledger import Ledger
from optroute.study.meter import DevicePool
from optroute.study.search.device_state import DeviceState
from optroute.study.search.faults import FaultPolicy, step_timeout
from optroute.study.search.proposer import Proposer
from optroute.study.search.task import Task, TaskRun
from optroute.study.search.trial_writer import TrialWriter
from optroute.study.storage.builds import Build
from optroute.study.storage.store import Store

_TICK_SECONDS = 0.1
_CLEARLY_SLOW = 1.5
_MOST_THREADS = 1024
_REBUILD_SHARE = 0.1


class Scheduler:
    """Runs the search. It builds the default first and alone, and then opens the search, in which builds overlap."""

    def __init__(
        self,
        evaluator: Evaluator,
        pool: DevicePool,
        proposer: Proposer,
        budget: Budget,
        store: Store,
        reporter: Reporter,
        ledger: Ledger,
    ) -> None:
        self._evaluator, self._pool, self._proposer = evaluator, pool, proposer
        self._budget, self._store, self._reporter = budget, store, reporter
        self._builds, self._default_key = evaluator.builds, store.space.default_key
        at_first = evaluator.backend.initial_concurrency
        self._state_of = {device: DeviceState(device, budget.limits.jobs, at_first) for device in pool}
        self._queue: deque[Task] = deque()
        self._writer = TrialWriter(store, self._builds, budget.meter, reporter)
        self._faults = FaultPolicy(self._queue, pool, store, self._writer, reporter.listener)
        self._running: dict[Future[None], TaskRun] = {}
        self._to_cancel: WeakSet[TaskRun] = WeakSet()
        """Every run under way, including one that a signal kept from being entered in `_running`."""
        self._is_open = False
        self._ledger = ledger
        self._shape_factors: dict[str, float] = {}

    def run(self) -> None:
        """Search until a limit is reached. A second call searches on, in time that the confirmation has left."""
        if (default := self._store.default) is None:
            self._queue.append(Task(self._default_key, alone=True))
        elif not default.failure and not self._builds.of(default.key):
            self._queue.append(Task(default.key, "baseline", alone=True))
        for state in self._states():
            # A GPU's workers take long to start, and do so during the default's build.
            if self._is_open or state.device.pauses_builds:
                self._keep_spares(state)
        with ThreadPoolExecutor(_MOST_THREADS) as threads:
            try:
                while self._step(threads):
                    pass
            finally:
                for run in list(self._to_cancel):
                    run.cancel()
                wait(self._running)
                self._store_finished_runs()
        # Not after an interrupt, which may have left a stored trial out of those in memory.
        self._builds.prune(self._store.trials)
        self._ledger.save()
        advice.announce_end(self._budget, self._concurrency(), self._reporter, self._reason_to_stop())

    def _step(self, threads: ThreadPoolExecutor) -> bool:
        """Start what fits and settle what has ended. Gives whether the search goes on."""
        if not self._is_open and not self._running and not self._queue:
            self._open()
        if self._is_out_of_time():
            return False
        for state in self._states():
            while not self._faults.is_resting(state) and (task := self._next_task(state)):
                self._start(task, state, threads)
        self._reporter.running = len(self._pending())
        self._cancel_overdue()
        if not self._running:
            if self._reason_to_stop() and not (self._queue and self._fits(self._queue[0])):
                return False
            time.sleep(_TICK_SECONDS)
        ended = wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done
        self._charge()
        for future in ended:
            self._settle(future)
        return True

    def _open(self) -> None:
        self._is_open, budget = True, self._budget
        for state in self._states():
            state.start(self._baseline())
            self._keep_spares(state)
        wants_second_build = self._baseline() and self._store.state.get("default_builds", 1) < 2
        is_affordable = budget.forecast.trial() / self._concurrency() < _REBUILD_SHARE * budget.search_seconds_left()
        if wants_second_build and is_affordable and not self._reason_to_stop():
            self._queue.append(Task(self._default_key, "baseline"))
        advice.announce_start(budget, self._concurrency(), self._reporter)

    def _next_task(self, state: DeviceState) -> Task | None:
        here = [run for run in self._running.values() if run.state is state]
        on_host = self._on_host_of(state)
        if any(run.task.alone for run in on_host):
            return None
        if self._is_open and self._baseline() and (self._queue or not self._reason_to_stop()):
            if state.drift.is_due and not any(run.task.purpose == "retime" for run in here):
                return Task(self._default_key, "retime")
            if not state.drift.is_known:
                return None
        if _is_full(state, here):
            return None
        while self._queue and not self._fits(self._queue[0]):
            self._queue.popleft()
        task = next((task for task in self._queue if task.only_on in (None, state.device)), None)
        if task and not self._is_postponed(task):
            if task.alone and on_host:
                return None
            self._queue.remove(task)
            return task
        if not self._is_open or self._reason_to_stop():
            return None
        with state.device.idle_host() as idle:
            key = self._proposer.ask(self._pending(), self._concurrency()) if idle else None
        return None if key is None else Task(key)

    def _start(self, task: Task, state: DeviceState, threads: ThreadPoolExecutor) -> None:
        self._charge()
        timeout = step_timeout(self._budget)
        evaluator = replace(self._evaluator, device=state.device, timeout=timeout, cancel=threading.Event())
        timing = SearchTiming(self._clearly_slow(state), self._shape_factors)
        run = TaskRun(task, state, evaluator, self._writer.claims, self._baseline(), timing, self._count_idle_builder)
        if run.shares_builder and self._budget.forecast.idle_builders:
            self._budget.forecast.idle_builders -= 1
        self._to_cancel.add(run)
        run.builds_finished_before, run.concurrency = state.finished_builds, state.concurrency.now
        building = [r for r in (*self._running.values(), run) if r.state is state and r.task.purpose != "retime"]
        for neighbour in building:
            neighbour.neighbours = max(neighbour.neighbours, len(building) - 1)
        for other in self._on_host_of(state):
            other.shared_host = run.shared_host = True
        self._running[threads.submit(run.execute)] = run

    def _count_idle_builder(self) -> None:
        self._budget.forecast.idle_builders += 1

    def _charge(self) -> None:
        """Work that runs side by side on a device shares its time. Where timings wait for builds, those take it."""
        weights: dict[str, float] = defaultdict(float)
        measuring = {}
        for state in self._states():
            here = [run for run in self._running.values() if run.state is state]
            if not state.device.pauses_builds:
                here = [run for run in here if run.is_building] or here
            weights["idle"] += 0 if here else 1 / len(self._pool)
            for run in here:
                weight = 1 / len(here) / len(self._pool)
                weights["building" if run.is_building else "timing"] += weight
                measuring[run] = 0 if run.is_building else weight
        seconds = self._ledger.charge_by_weight(weights)
        for run, weight in measuring.items():
            run.measuring_share += weight * seconds

    def _cancel_overdue(self) -> None:
        """Start again what began before any route had set the timeout, and has outlasted it since."""
        timeout = step_timeout(self._budget)
        for run in self._running.values():
            if timeout < min(run.evaluator.timeout or math.inf, time.monotonic() - run.started):
                run.cancel()

    def _settle(self, future: Future[None]) -> None:
        run = self._running.pop(future)
        self._ledger.move_to_checking(run.checking_share)
        try:
            future.result()
        except Cancelled:
            self._faults.retry(run)
        except MachineFault as fault:
            self._faults.on_machine_fault(run, fault)
        else:
            if not self._faults.retries_if_suspect(run):
                self._accept(run)
        self._queue.extend(orphan.task for orphan in self._writer.resolve_duplicates())
        self._builds.prune(self._store.trials)
        self._proposer.is_exhausted = False  # A sweep may have more to propose, now that it knows more.

    def _accept(self, run: TaskRun) -> None:
        if run.task.key == self._default_key and run.measured:
            self._learn_from_default(run.measured)
        if run.task.purpose == "trial":
            self._accept_trial(run)
        elif run.task.purpose == "retime":
            assert run.measured and self._store.default
            run.state.drift.observe(run.measured.costs, self._store.default.costs, run.measured.seconds)
            self._writer.note_timing_cost(run.measured, run.state.device)
        else:
            self._accept_default_build(run)
        run.state.finished_builds += run.build is not None

    def _learn_from_default(self, measured: Measured) -> None:
        shapes = measured.measurement.details.get("shapes", ())
        if shapes and (mix := measured.measurement.metrics["latency"]):
            self._shape_factors = {shape["label"]: shape["latency"] / mix for shape in shapes}
        if default := self._store.default:
            always = self._store.state.get("repeats_exactly", True)
            self._store.put(repeats_exactly=always and measured.costs[:1] == default.costs[:1])

    def _accept_trial(self, run: TaskRun) -> None:
        self._writer.add(run)
        if run.task.key == self._default_key:
            if run.measured and not run.failure:
                run.state.drift.observe(run.measured.costs, run.measured.costs, run.measured.seconds)
        elif run.build and self._is_typical(run.build):
            run.state.concurrency.finished(run.build.seconds, run.concurrency)
            self._keep_spares(run.state)
        self._faults.after_trial(run)
        is_last = not self._pending() and self._reason_to_stop() is not None
        for state in self._states():
            self._faults.check_health(state, is_last)

    def _is_typical(self, build: Build) -> bool:
        """Whether its time tells how the device copes. A kept builder's first build also loads its kernels."""
        return not (build.alone or build.cached) and build.in_used_worker == self._evaluator.backend.keeps_builders

    def _accept_default_build(self, run: TaskRun) -> None:
        known, is_baseline = self._builds.of(run.task.key), run.task.purpose == "baseline"
        is_new = run.build and not run.failure and all(run.build.files != build.files for build in known)
        if run.build and is_baseline and is_new and not (known and self._is_needless_baseline(run)):
            self._builds.keep(run.build)
        else:
            self._writer.drop(run)
        if is_baseline:
            self._store.put(default_builds=self._store.state.get("default_builds", 1) + 1)
        if run.failure and not (is_baseline and known):
            self._faults.on_default_failed(run)

    def _is_needless_baseline(self, run: TaskRun) -> bool:
        """Whether this build of the default was slower than the first, in a run with no time to check it again."""
        default = self._store.default
        return bool(default and run.measured and run.measured.costs > default.costs and self._budget.is_tight())

    def _store_finished_runs(self) -> None:
        """Store the trials that ended just as the search did, and drop the rest."""
        for future, run in self._running.items():
            if future.exception() is None and run.task.purpose == "trial" and not run.failure:
                self._writer.add(run)
            else:
                self._writer.drop(run)
        self._running.clear()
        self._writer.resolve_duplicates()
        self._reporter.running = 0

    def _keep_spares(self, state: DeviceState) -> None:
        to_come = self._budget.trials_left(len(self._running))
        for role, count in state.spares(self._is_open, self._evaluator.backend.keeps_builders).items():
            wanted = count if to_come is None else min(count, max(1, to_come))
            replace(self._evaluator, device=state.device).keep_ready(role, wanted)
        building = sum(run.shares_builder and run.is_building for run in self._running.values())
        self._budget.forecast.idle_builders = min(
            self._budget.forecast.idle_builders, max(0, self._concurrency() - building)
        )

    def _states(self) -> list[DeviceState]:
        return [self._state_of[device] for device in self._pool]

    def _concurrency(self) -> int:
        return sum(state.concurrency.now for state in self._states())

    def _on_host_of(self, state: DeviceState) -> list[TaskRun]:
        return [run for run in self._running.values() if run.state.device.host == state.device.host]

    def _pending(self) -> list[Key]:
        tasks = (*(run.task for run in (*self._running.values(), *self._writer.duplicates)), *self._queue)
        return [task.key for task in tasks if task.purpose == "trial"]

    def _baseline(self) -> Build | None:
        default = self._store.default
        return next(iter(self._builds.of(default.key)), None) if default and not default.failure else None

    def _reason_to_stop(self) -> str | None:
        return self._proposer.reason_to_stop(len(self._pending()))

    def _is_out_of_time(self) -> bool:
        under_way = any(run.task.purpose == "trial" for run in self._running.values())
        return self._budget.search_seconds_left(under_way) <= 0

    def _fits(self, task: Task) -> bool:
        return not self._is_open or self._budget.fits(cheap=task.key in self._proposer.cheap)

    def _is_postponed(self, task: Task) -> bool:
        """The default's second build is cold, so the cheap routes start before it."""
        return task.purpose == "baseline" and self._is_open and self._proposer.has_cheap and not self._reason_to_stop()

    def _clearly_slow(self, state: DeviceState) -> float | None:
        """The latency beyond which a rough timing will do, where latency alone is to be lowered."""
        objective = self._evaluator.objective
        if not self._evaluator.backend.latency_in_ms or not objective.metrics - {"memory", "size"} <= {"latency"}:
            return None
        best = ranking.best(self._store.trials)
        by_latency = [goal.name for goal in objective.goals] in ([""], ["latency"]) and not objective.goals[0].maximise
        return _CLEARLY_SLOW * best.costs[0] * state.drift.scale() if best and by_latency else None


def _is_full(state: DeviceState, runs: list[TaskRun]) -> bool:
    """Where timings pause builds, the next build need not wait for the last one's timing."""
    busy = [run for run in runs if run.task.purpose != "retime"]
    building = [run for run in busy if run.build is None] if state.device.pauses_builds else busy
    return len(building) >= state.concurrency.now or len(busy) >= 2 * state.concurrency.now
