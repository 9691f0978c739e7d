"""Telling the machine's faults from a route's."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import takewhile

from optroute.errors import MachineFault, OutOfMemory, TimedOut
from optroute.study.search.task import TaskRun
from optroute.study.state import Study
from optroute.study.trial import Trial
from optroute.workers.device import Device

_SUSPICIOUS_STREAK = 5
_SUSPICIOUS_ENDING = 2
_STALLING_NEIGHBOURS = 2
_NO_MEMORY = re.compile(
    r"out.?of.?memory|cannot allocate memory|memory exhausted|bad_alloc|MemoryError|Killed signal", re.I
)


def lacked_memory(run: TaskRun) -> bool:
    failure = run.failure
    return failure is not None and (
        isinstance(failure, OutOfMemory) or bool(_NO_MEMORY.search(f"{failure}{failure.log}"))
    )


def was_overloaded(run: TaskRun) -> bool:
    """Whether neighbours may have caused the failure: memory ran out, or every build on the device stood still."""
    if lacked_memory(run):
        return run.shared_host
    stood_still = run.state.finished_builds == run.builds_finished_before and run.build is None
    return isinstance(run.failure, TimedOut) and stood_still and run.neighbours >= _STALLING_NEIGHBOURS


def lose_device(study: Study, device: Device, fault: MachineFault) -> None:
    study.devices.remove(device)
    study.budget.lose_device()
    study.warn(f"Lost {device.name}, and going on without it: {fault}")


class FaultPolicy:
    """A broken device can look like a run of bad routes. Building the default on it again tells them apart."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._streak_to_check: dict[Device, int] = defaultdict(lambda: _SUSPICIOUS_STREAK)

    def wants_health_check(self, device: Device, is_last: bool) -> bool:
        """Whether so many routes in a row have failed on the device that the default should be built there again."""
        default = self._study.default
        if not self._study.builds_artifacts or default is None or default.failure:
            return False
        if len(self.streak(device)) < (_SUSPICIOUS_ENDING if is_last else self._streak_to_check[device]):
            return False
        self._streak_to_check[device] *= 2
        return True

    def streak(self, device: Device) -> list[Trial]:
        """The trials that have failed on the device since the last that worked there."""
        here = (trial for trial in reversed(self._study.trials) if trial.device == device.name)
        return list(takewhile(lambda trial: trial.failure not in (None, "limit"), here))
