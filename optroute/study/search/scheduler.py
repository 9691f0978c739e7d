"""The search loop. One thread proposes and stores, and each attempt waits for its workers in a thread of its own."""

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
from optroute.study.search.device_state import Lane
from optroute.study.search.faults import FaultWatch, lacked_memory, lose_device, was_crowded
from optroute.study.search.proposer import Proposals
from optroute.study.search.task import Attempt, Order
from optroute.study.search.trial_writer import Ledger
from optroute.study.state import Study
from optroute.study.storage.builds import Build

_TICK_SECONDS = 0.1
_CLEARLY_SLOW = 1.5
_MOST_THREADS = 1024
_REBUILD_SHARE = 0.1


class Search:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._lanes = [Lane(device, study.plan.limits.jobs, study.plan.backend.first_width) for device in study.devices]
        self._ledger = Ledger(study)
        self._faults = FaultWatch(study)
        self._proposals = Proposals(study)
        self._orders: deque[Order] = deque()
        self._running: dict[Future[None], Attempt] = {}
        self._attempts: WeakSet[Attempt] = WeakSet()
        """Those that are running, even one that a signal kept from being entered there."""
        self._is_open = False

    def reason_to_stop(self) -> str | None:
        reason = pacing.reason_to_stop(self._study, len(self._pending()), self._proposals.has_cheap)
        return reason or ("there is no route left to try" if self._proposals.is_exhausted else None)

    def has_work(self) -> bool:
        if self.reason_to_stop() is None and self._study.trials and (key := self._propose()) is not None:
            self._proposals.put_back(key)
        return self.reason_to_stop() is None

    def run(self) -> None:
        study, default_key = self._study, self._study.space.default_key
        if study.default is None:
            self._orders.append(Order(default_key, alone=True))
        elif not study.default.failure and not study.builds_of(default_key):
            self._orders.append(Order(default_key, "baseline", alone=True))
        for lane in self._lanes:
            if lane.device.pauses_builds:  # Such workers take long to start, and do so during the default's build.
                self._keep_spares(lane)
        with ThreadPoolExecutor(_MOST_THREADS) as threads:
            try:
                while self._step(threads):
                    pass
            finally:
                for attempt in list(self._attempts):
                    attempt.cancel()
                wait(self._running)
                self._salvage()
        study.tidy()  # Not after an interrupt, which may have left a stored trial out of those in memory.
        if len(study.trials) == 1 and self.reason_to_stop() == pacing.OUT_OF_TIME:
            advice.warn_of_too_little_time(study, self._width())

    def _step(self, threads: ThreadPoolExecutor) -> bool:
        """Start what fits and settle what has ended. Gives whether the search goes on."""
        if not self._is_open and not self._running and not self._orders:
            self._open()
        if self._study.builds_artifacts and self._is_out_of_time():
            return False
        for lane in self._lanes:
            while not lane.retries.is_resting and (order := self._next_order(lane)):
                self._start(order, lane, threads)
                if not self._study.builds_artifacts:
                    break
        self._study.running = len(self._pending())
        self._cancel_overdue()
        if not self._running:
            if self.reason_to_stop() and not (self._orders and self._fits(self._orders[0])):
                return False
            time.sleep(_TICK_SECONDS)
        for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
            self._settle(future)
        return True

    def _is_out_of_time(self) -> bool:
        has_trial_under_way = any(attempt.order.purpose == "trial" for attempt in self._running.values())
        return (pacing.overtime_left if has_trial_under_way else pacing.search_seconds_left)(self._study) <= 0

    def _cancel_overdue(self) -> None:
        """Start again what began before any route had set the timeout, and has outlasted it since."""
        if not self._study.builds_artifacts:
            return
        timeout = self._study.timeout() or math.inf
        for attempt in self._running.values():
            if timeout < min(attempt.bench.timeout or math.inf, time.monotonic() - attempt.started):
                attempt.cancel()

    def _open(self) -> None:
        """The default is known, so the lanes can widen."""
        study, self._is_open = self._study, True
        for lane in self._lanes:
            lane.open_up(self._baseline())
            self._keep_spares(lane)
        width = self._width()
        if self._baseline() and study.store.state.get("default_builds", 1) < 2 and not self.reason_to_stop():
            affordable = pacing.trial_seconds(study) / width < _REBUILD_SHARE * pacing.search_seconds_left(study)
            self._orders.extend([Order(study.space.default_key, "baseline")] if affordable else [])
        advice.announce(study, width)

    def _next_order(self, lane: Lane) -> Order | None:
        here = [attempt for attempt in self._running.values() if attempt.lane is lane]
        on_host = self._on_host_of(lane)
        if any(attempt.order.alone for attempt in on_host):
            return None
        if self._is_open and self._baseline() and (self._orders or not self.reason_to_stop()):
            retiming = any(attempt.order.purpose == "retime" for attempt in here)
            if lane.drift.is_due and not retiming:
                return Order(self._study.space.default_key, "retime")
            if not lane.drift.is_known:
                return None
        if _is_full(lane, here):
            return None
        while self._orders and not self._fits(self._orders[0]):
            self._orders.popleft()
        order = next((order for order in self._orders if order.lane in (None, lane)), None)
        if order and not self._gives_way(order):
            if order.alone and on_host:
                return None
            self._orders.remove(order)
            return order
        if not self._is_open or self.reason_to_stop():
            return None
        with lane.device.idle_host() as idle:
            key = self._propose() if idle else None
        return None if key is None else Order(key)

    def _gives_way(self, order: Order) -> bool:
        """The default's second build is cold, so the cheap routes start before it."""
        return order.purpose == "baseline" and self._is_open and self._proposals.has_cheap and not self.reason_to_stop()

    def _on_host_of(self, lane: Lane) -> list[Attempt]:
        return [attempt for attempt in self._running.values() if attempt.lane.device.host == lane.device.host]

    def _fits(self, order: Order) -> bool:
        return not self._is_open or pacing.fits(self._study, cheap=order.key in self._proposals.cheap)

    def _propose(self) -> Key | None:
        return self._proposals.take(self._pending(), self._width())

    def _width(self) -> int:
        return sum(lane.width.now for lane in self._lanes)

    def _start(self, order: Order, lane: Lane, threads: ThreadPoolExecutor) -> None:
        bench = self._study.bench(lane.device, threading.Event())
        attempt = Attempt(order, lane, bench, self._ledger.claims, self._baseline(), _clearly_slow(self._study, lane))
        self._attempts.add(attempt)
        attempt.builds_finished_before, attempt.width = lane.finished_builds, lane.width.now
        building = [a for a in (*self._running.values(), attempt) if a.lane is lane and a.order.purpose != "retime"]
        for neighbour in building:
            neighbour.neighbours = max(neighbour.neighbours, len(building) - 1)
        for other in self._on_host_of(lane):
            other.had_company = attempt.had_company = True
        if self._study.builds_artifacts:
            future = threads.submit(attempt.run)
        else:
            attempt.run()  # A function is called in the caller's own thread.
            future = Future()
            future.set_result(None)
        self._running[future] = attempt

    def _settle(self, future: Future[None]) -> None:
        attempt = self._running.pop(future)
        try:
            future.result()
        except Cancelled:
            self._requeue(attempt, attempt.order)
        except MachineFault as fault:
            self._requeue(attempt, attempt.order)
            self._blame_machine(fault, attempt.lane)
        else:
            self._accept(attempt)
        self._orders.extend(twin.order for twin in self._ledger.resolve_twins())
        self._study.tidy()
        self._proposals.is_exhausted = False  # A sweep may have more to propose, now that it knows more.

    def _accept(self, attempt: Attempt) -> None:
        study, lane, purpose = self._study, attempt.lane, attempt.order.purpose
        if attempt.failure and lane not in self._lanes:
            self._requeue(attempt, attempt.order)
            return
        if was_crowded(attempt):
            lane.width.crowded(attempt.neighbours + 1)
            alone = lacked_memory(attempt) or lane.width.is_fixed
            self._requeue(attempt, replace(attempt.order, alone=alone, failed_among=attempt.neighbours + 1))
            study.listener.note(f"Parallel builds crowded {lane.device.name}. Going on with {lane.width.now} at once.")
            return
        if purpose == "trial":
            self._accept_trial(attempt)
        elif purpose == "retime":
            assert attempt.measured and study.default
            lane.drift.observe(attempt.measured.costs, study.default.costs, attempt.measured.seconds)
            self._ledger.note_timing_cost(attempt.measured, lane)
        else:
            self._accept_default_build(attempt)
        lane.finished_builds += attempt.build is not None

    def _accept_trial(self, attempt: Attempt) -> None:
        study, lane = self._study, attempt.lane
        self._ledger.enter(attempt)
        lane.retries.faults = 0
        if attempt.order.key == study.space.default_key:
            if attempt.failure:
                why = str(attempt.failure).rstrip(".") or "no reason was given"
                study.warn(f"The default route fails ({attempt.failure.failure}): {why}. No speed-up will be claimed.")
            elif attempt.measured:
                lane.drift.observe(attempt.measured.costs, attempt.measured.costs, attempt.measured.seconds)
        elif attempt.build and study.builds_artifacts and not (attempt.order.alone or attempt.build.cached):
            lane.width.finished(attempt.build.seconds, attempt.width)
            self._keep_spares(lane)
        if attempt.failure and attempt.order.failed_among:
            lane.width.acquitted(attempt.order.failed_among)
        is_last = not self._pending() and self.reason_to_stop() is not None
        for suspect in self._lanes:
            if self._faults.wants_canary(suspect.device, is_last):
                self._orders.appendleft(Order(study.space.default_key, "canary", lane=suspect))

    def _accept_default_build(self, attempt: Attempt) -> None:
        study, known = self._study, self._study.shelf.of(attempt.order.key)
        is_new = attempt.build and all(attempt.build.files != build.files for build in known)
        if attempt.build and is_new and attempt.order.purpose == "baseline" and not attempt.failure:
            study.shelf.keep(attempt.build)
        else:
            self._ledger.drop(attempt)
        if attempt.order.purpose == "baseline":
            study.store.put(default_builds=study.store.state.get("default_builds", 1) + 1)
        if attempt.failure and (attempt.order.purpose == "canary" or not known):
            withdrawn = self._ledger.withdraw(self._faults.streak(attempt.lane.device))
            self._orders.extend([attempt.order, *(Order(trial.key) for trial in withdrawn)])
            why = f"The default route worked before and now fails ({attempt.failure})"
            self._give_up(attempt.lane, MachineFault(f"{why}, so the routes that just failed are not to blame."))

    def _requeue(self, attempt: Attempt, order: Order) -> None:
        self._ledger.drop(attempt)
        if order.purpose != "retime" and order.lane in (None, *self._lanes):
            self._orders.append(order)

    def _blame_machine(self, fault: MachineFault, lane: Lane) -> None:
        """Rest the device and try again, unless the fault lasts."""
        may_pass = self._study.builds_artifacts and not isinstance(fault, DeviceLost)
        if lane not in self._lanes or (may_pass and lane.retries.is_resting):  # Faults that come together count once.
            return
        if may_pass and lane.retries.allow_another():
            self._study.listener.warn(f"{str(fault).rstrip('.')}. Trying again.")
        else:
            self._give_up(lane, fault)

    def _give_up(self, lane: Lane, fault: MachineFault) -> None:
        """Go on without the device, or stop if it is the last."""
        if len(self._lanes) == 1:
            raise fault
        self._lanes.remove(lane)
        self._orders = deque(order for order in self._orders if order.lane is not lane)
        lose_device(self._study, lane.device, fault)

    def _salvage(self) -> None:
        """Store the trials that ended just as the search did, and drop the rest."""
        for future, attempt in self._running.items():
            if future.exception() is None and attempt.order.purpose == "trial" and not attempt.failure:
                self._ledger.enter(attempt)
            else:
                self._ledger.drop(attempt)
        self._running.clear()
        self._ledger.resolve_twins()
        self._study.running = 0

    def _pending(self) -> list[Key]:
        orders = (*(attempt.order for attempt in (*self._running.values(), *self._ledger.twins)), *self._orders)
        return [order.key for order in orders if order.purpose == "trial"]

    def _baseline(self) -> Build | None:
        default = self._study.default
        builds = self._study.shelf.of(default.key) if default and not default.failure else []
        return builds[0] if builds else None

    def _keep_spares(self, lane: Lane) -> None:
        bench, limit = self._study.bench(lane.device), self._study.plan.limits.trials
        to_come = math.inf if limit is None else limit - len(self._study.trials) - len(self._running)
        for role, count in lane.spares(self._is_open).items():
            bench.keep_ready(role, int(min(count, max(1, to_come))))


def _clearly_slow(study: Study, lane: Lane) -> float | None:
    """The latency beyond which a rough timing will do, where latency alone is to be lowered."""
    objective = study.plan.objective
    if not study.plan.backend.latency_in_ms or not objective.metrics - {"memory", "size"} <= {"latency"}:
        return None
    best = ranking.best(study.trials)
    by_latency = [goal.name for goal in objective.goals] in ([""], ["latency"]) and not objective.goals[0].maximise
    return _CLEARLY_SLOW * best.costs[0] * lane.drift.scale() if best and by_latency else None


def _is_full(lane: Lane, attempts: list[Attempt]) -> bool:
    """Where timings pause builds, the next build need not wait for the last one's timing."""
    busy = [attempt for attempt in attempts if attempt.order.purpose != "retime"]
    building = [attempt for attempt in busy if attempt.build is None] if lane.device.pauses_builds else busy
    return len(building) >= lane.width.now or len(busy) >= 2 * lane.width.now
