"""Telling the machine's faults from a route's."""

from __future__ import annotations

import re
import time
from itertools import takewhile

from optroute.errors import MachineFault, OutOfMemory, TimedOut
from optroute.study.attempt import Attempt
from optroute.study.state import Study

_RETRIES = 3
_SUSPICIOUS_STREAK = 5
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
        return attempt.neighbours > 0
    stood_still = attempt.lane.finished_builds == attempt.builds_finished_before and attempt.build is None
    return isinstance(attempt.failure, TimedOut) and stood_still and attempt.neighbours >= _STALLING_NEIGHBOURS


class FaultWatch:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._faults = 0
        self._quiet_until = 0.0
        self._streak_to_check = _SUSPICIOUS_STREAK

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._quiet_until

    def saw_fault(self, fault: MachineFault) -> None:
        """Wait and try again, and stop the study if the fault lasts. Faults that come together count once."""
        if self.is_backing_off:
            return
        self._faults += 1
        if self._faults > _RETRIES or not self._study.builds_artifacts:
            raise fault
        self._quiet_until = time.monotonic() + 2 ** (self._faults - 1)
        self._study.listener.warn(f"{fault} Trying again.")

    def saw_success(self) -> None:
        self._faults = 0

    def wants_canary(self) -> bool:
        """Whether so many routes in a row have failed that the default should be built again."""
        default = self._study.default
        if (
            not self._study.builds_artifacts
            or default is None
            or default.failure
            or self._streak() < self._streak_to_check
        ):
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
        failed = takewhile(lambda trial: trial.failure in ("build", "crash", "timeout"), reversed(self._study.trials))
        return sum(1 for _ in failed)
