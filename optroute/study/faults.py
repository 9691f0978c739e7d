"""Telling the machine's faults from a route's."""

from __future__ import annotations

import re
from itertools import takewhile

from optroute.errors import MachineFault, OutOfMemory, TimedOut
from optroute.study.attempt import Attempt
from optroute.study.state import Study
from optroute.workers.device import Device

_SUSPICIOUS_STREAK = 5
_SUSPICIOUS_ENDING = 2
_STALLING_NEIGHBOURS = 2
_NO_MEMORY = re.compile(
    r"out.?of.?memory|cannot allocate memory|memory exhausted|bad_alloc|MemoryError|Killed signal", re.I
)


def lacked_memory(attempt: Attempt) -> bool:
    failure = attempt.failure
    return failure is not None and (
        isinstance(failure, OutOfMemory) or bool(_NO_MEMORY.search(f"{failure}{failure.log}"))
    )


def was_crowded(attempt: Attempt) -> bool:
    """Whether neighbours may have caused the failure: memory ran out, or every build on the device stood still."""
    if lacked_memory(attempt):
        return attempt.had_company
    stood_still = attempt.lane.finished_builds == attempt.builds_finished_before and attempt.build is None
    return isinstance(attempt.failure, TimedOut) and stood_still and attempt.neighbours >= _STALLING_NEIGHBOURS


def lose_device(study: Study, device: Device, fault: MachineFault) -> None:
    study.devices.remove(device)
    study.budget.lose_device()
    study.warn(f"Lost {device.name}, and going on without it: {fault}")


class FaultWatch:
    """A broken machine can look like a run of bad routes. Building the default again tells them apart."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._streak_to_check = _SUSPICIOUS_STREAK

    def wants_canary(self, is_last: bool) -> bool:
        """Whether so many routes in a row have failed that the default should be built again."""
        default = self._study.default
        if not self._study.builds_artifacts or default is None or default.failure:
            return False
        if self._streak() < (_SUSPICIOUS_ENDING if is_last else self._streak_to_check):
            return False
        self._streak_to_check *= 2
        return True

    def canary_died(self, attempt: Attempt) -> MachineFault:
        self._study.store.retract(self._streak())
        return MachineFault(
            f"The default route worked before and now fails ({attempt.failure}), "
            "so the routes that just failed are not to blame."
        )

    def _streak(self) -> int:
        failed = takewhile(lambda trial: trial.failure not in (None, "limit"), reversed(self._study.trials))
        return sum(1 for _ in failed)
