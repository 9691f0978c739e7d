"""The policy on faults: whether a failure is the route's or the machine's, and what is then tried again."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from itertools import takewhile

from optroute.errors import DeviceLost, MachineFault, TimedOut
from optroute.study.budget import Budget
from optroute.study.evaluator import may_be_the_builders_fault
from optroute.study.events import Listener
from optroute.study.meter import DevicePool
from optroute.study.search.device_state import DeviceState
from optroute.study.search.task import Task, TaskRun
from optroute.study.search.trial_writer import TrialWriter
from optroute.study.storage.store import Store
from optroute.study.trial import Trial
from optroute.workers.blame import lack_of_memory, lacks_memory

_RETRIES = 3
_SUSPICIOUS_STREAK = 5
_SUSPICIOUS_ENDING = 2
_STALLING_NEIGHBOURS = 2
_FIRST_TIMEOUT, _LEAST_TIMEOUT, _TIMEOUT_FACTOR = 2 * 3600.0, 20.0, 10


def step_timeout(budget: Budget) -> float:
    """The seconds after which a build or a run that starts now counts as hung."""
    if budget.limits.trial_timeout is not None:
        return budget.limits.trial_timeout
    built = (trial for trial in budget.store.trials if trial.build_seconds or not trial.cached)  # Copies take no time.
    first = next((trial for trial in built if trial.failure in (None, "accuracy", "limit")), None)
    return _FIRST_TIMEOUT if first is None else max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * first.seconds)


@dataclass
class _Health:
    faults: int = 0
    """The number of faults since the device's last trial."""
    rest_until: float = 0.0
    streak_to_check: int = _SUSPICIOUS_STREAK


class FaultPolicy:
    """Adds what must be tried again to the scheduler's `queue`, and takes lost devices out of the `pool`."""

    def __init__(
        self, queue: deque[Task], pool: DevicePool, store: Store, writer: TrialWriter, listener: Listener
    ) -> None:
        self._queue, self._pool, self._store, self._writer, self._listener = queue, pool, store, writer, listener
        self._health: dict[DeviceState, _Health] = defaultdict(_Health)

    def is_resting(self, state: DeviceState) -> bool:
        return time.monotonic() < self._health[state].rest_until

    def retry(self, run: TaskRun, task: Task | None = None) -> None:
        """Forget the run, and queue its task again, or `task` in its place."""
        self._writer.drop(run)
        if run.task.purpose != "retime" and (run.task.only_on is None or run.task.only_on in self._pool):
            self._queue.append(task or run.task)

    def on_machine_fault(self, run: TaskRun, fault: MachineFault) -> None:
        """The device rests for longer each time, until the fault counts as lasting."""
        self.retry(run)
        state, health, may_pass = run.state, self._health[run.state], not isinstance(fault, DeviceLost)
        if state.device not in self._pool or (may_pass and self.is_resting(state)):
            return  # Faults that come together count once.
        if may_pass and health.faults < _RETRIES:
            health.rest_until = time.monotonic() + 2**health.faults
            health.faults += 1
            self._listener.warn(f"{str(fault).rstrip('.')}. Trying again.")
        else:
            self._give_up(state, fault)

    def retries_if_suspect(self, run: TaskRun) -> bool:
        """Whether the machine, the run's neighbours or a used builder may have caused its failure."""
        if run.failure is None:
            return False
        if run.state.device not in self._pool:
            self.retry(run)
            return True
        if self._store.default is None and lacks_memory(run.failure):  # No route has shown that there is enough.
            self.on_machine_fault(run, lack_of_memory(f"on the default route, {run.failure}"))
            return True
        if not _was_overloaded(run):
            if is_suspect := not run.task.fresh and may_be_the_builders_fault(run.failure, run.build):
                self.retry(run, replace(run.task, fresh=True))
            return is_suspect
        limit, among = run.state.concurrency, run.neighbours + 1
        limit.overloaded(among)
        alone = bool(lacks_memory(run.failure)) or limit.is_fixed
        self.retry(run, replace(run.task, alone=alone, failed_among=among, fresh=True))
        self._listener.note(
            f"Parallel builds stalled or lacked memory on {run.state.device.name}. Going on with {limit.now} at once."
        )
        return True

    def after_trial(self, run: TaskRun) -> None:
        self._health[run.state].faults = 0
        if run.failure and run.task.failed_among:
            run.state.concurrency.restore(run.task.failed_among)

    def check_health(self, state: DeviceState, is_last: bool) -> None:
        """A broken device can look like a run of bad routes. Building the default on it again tells them apart."""
        default, health = self._store.default, self._health[state]
        suspicious = _SUSPICIOUS_ENDING if is_last else health.streak_to_check
        if default and not default.failure and len(self._streak(state)) >= suspicious:
            health.streak_to_check *= 2
            self._queue.appendleft(Task(default.key, "health_check", only_on=state.device))

    def on_default_failed(self, run: TaskRun) -> None:
        """The device is to blame, so the routes that have just failed on it are taken back."""
        retracted = self._writer.retract(self._streak(run.state))
        self._queue.extend([run.task, *(Task(trial.key) for trial in retracted)])
        why = f"The default route worked before and now fails ({run.failure})"
        self._give_up(run.state, MachineFault(f"{why}, so the routes that just failed are not to blame."))

    def _streak(self, state: DeviceState) -> list[Trial]:
        """The trials that have failed on the device since the last that worked there."""
        here = (trial for trial in reversed(self._store.trials) if trial.device == state.device.name)
        return list(takewhile(lambda trial: trial.failure not in (None, "limit"), here))

    def _give_up(self, state: DeviceState, fault: MachineFault) -> None:
        self._pool.lose(state.device, fault)
        for task in [task for task in self._queue if task.only_on is state.device]:
            self._queue.remove(task)


def _was_overloaded(run: TaskRun) -> bool:
    """Whether memory ran out beside other work, or every build on the device stood still."""
    if run.failure and lacks_memory(run.failure):
        return run.shared_host
    stood_still = run.state.finished_builds == run.builds_finished_before and run.build is None
    return isinstance(run.failure, TimedOut) and stood_still and run.neighbours >= _STALLING_NEIGHBOURS
