"""Where the confirmation builds and times its candidates, one at a time, in the time that is left."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from optroute.errors import Cancelled, Crashed, RouteFailed
from optroute.evaluation.base import Check, Measurement
from optroute.measure.paired_test import FIRST_LOOK, QUICK_LOOK, OutOfTime
from optroute.space import Key
from optroute.study.budget import LUCKY, UNLUCKY, VERDICT_PAIRS
from optroute.study.evaluator import Evaluator, Measured, SearchTiming
from optroute.study.events import SECONDS_BETWEEN_LINES, Reporter
from optroute.study.forecast import Forecast
from optroute.study.storage.builds import Build
from optroute.study.trial import Trial
from optroute.text import change_words, counted
from optroute.units import format_duration

MOST_FUNCTION_CALLS = 200
_OVERRUN_SECONDS = 2.0
_SPARES = 4
_TIMINGS_FOR_A_MEDIAN = 3
_FINAL_CHECK_TIMEOUTS = 5
_TEST_TIMINGS = 2 * FIRST_LOOK
_LEAST_TEST_TIMINGS = 2 * VERDICT_PAIRS
_SECOND_BUILD_TIMINGS = 1 + QUICK_LOOK
_Result = TypeVar("_Result")


@dataclass(eq=False)
class Candidate:
    build: Build
    trial: Trial | None = None
    accuracy: dict[str, Any] | None = None
    measurements: list[Measurement] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    _unbiased_from: int = 0

    def judged_by(self, timings: int) -> None:
        """Note that the candidate's last so many timings took no part in choosing it."""
        self._unbiased_from = len(self.measurements) - timings

    @property
    def evidence(self) -> list[Measurement]:
        return self.measurements[self._unbiased_from :]


class CandidateFailed(Exception):
    """A candidate failed while it was being timed."""

    def __init__(self, candidate: Candidate, failure: RouteFailed) -> None:
        super().__init__(str(failure))
        self.candidate, self.failure = candidate, failure


class Remeasurer:
    def __init__(
        self, evaluator: Evaluator, reporter: Reporter, goal: int, seconds: float, forecast: Forecast, calls: int
    ) -> None:
        """The confirmation has `seconds` in all. `calls` counts the timings of the run's earlier confirmations."""
        self._cancel = threading.Event()
        self._evaluator = replace(evaluator, cancel=self._cancel)
        self.goal, self.builds, self.objective = goal, evaluator.builds, evaluator.objective
        self._seconds, self.forecast, self.calls = [forecast.timing()], forecast, calls
        self._made: list[Build] = []
        self._checked: list[Candidate] = []
        self._reporter = reporter
        self._crashed: set[Key] = set()
        self._began = self._last_told = time.monotonic()
        self._end = self._began + seconds

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Watch the time while the block runs, and then discard the builds made here that the caller has not kept."""
        alarm = start_alarm(self._seconds_left() + _OVERRUN_SECONDS, self._cancel)
        try:
            self._evaluator.keep_ready("measure", min(_SPARES, self._evaluator.device.capacity(0)))
            yield
        finally:
            alarm.cancel()
            self.forecast.measured_timing = statistics.median(self._seconds[-7:])
            for build in self._made:
                if build not in self.builds.of(build.key):
                    self.builds.discard(build)

    def timings_left(self) -> float:
        by_time = self._in_timings(self._seconds_left())
        return by_time if self.builds.holds_files else min(by_time, MOST_FUNCTION_CALLS - self.calls)

    def spare_timings(self, build_seconds: float = 0.0) -> float:
        """The timings left after one check, the paired test, and a build of that length with its own timings."""
        for_build = UNLUCKY * self.timings_for(build_seconds) + _SECOND_BUILD_TIMINGS if build_seconds else 0
        return self.timings_left() - self._in_timings(self.forecast.check()) - _TEST_TIMINGS - for_build

    def timings_for(self, build_seconds: float) -> float:
        """What a build and its check cost, in timings. With no cache, it takes at least as long as the default's."""
        return self._in_timings(max(build_seconds, self.forecast.store.trials[0].build_seconds) + self.forecast.check())

    def can_admit(self) -> bool:
        return self.timings_left() >= 1 + self._in_timings(self.forecast.check())

    def can_build(self, seconds: float) -> bool:
        needed = LUCKY * self.timings_for(seconds) + _LEAST_TEST_TIMINGS + 1
        return not self.builds.holds_files or self.timings_left() > needed

    def can_test_both(self) -> bool:
        """Whether two builds of a route can be timed against the default."""
        return self.timings_left() >= 3 * QUICK_LOOK

    def build(self, key: Key) -> Build:
        """Build a route alone. A build that runs late is given up while there is still time for the paired test."""
        if not self.builds.holds_files:
            return Build(key)
        late = threading.Event()
        for_the_test = self.forecast.check() + (_LEAST_TEST_TIMINGS + 1) * self._timing_seconds()
        alarm = start_alarm(self._seconds_left() - for_the_test, late)
        try:
            evaluator = replace(self._evaluator, cancel=late)
            return self.adopt(self._attempt(key, lambda: evaluator.build(key, alone=True)))
        finally:
            alarm.cancel()

    def adopt(self, build: Build) -> Build:
        self._made.append(build)
        return build

    def admit(self, build: Build, trial: Trial | None) -> Candidate:
        """Check the build on every sample, the held-out ones included. Raises `RouteFailed`."""
        candidate = Candidate(build, trial)
        same = (other for other in self._checked if (other.build.key, other.build.files) == (build.key, build.files))
        twin = next(same, None) if build.files else None  # A second build of the very same bytes needs no second check.
        measurement = self._measure(candidate, "none" if twin else "final").measurement
        self.objective.check_limits(measurement.metrics)
        candidate.accuracy = (twin or measurement).accuracy
        if not twin:
            seconds, is_default = measurement.check_seconds, build.key == self._evaluator.space.default_key
            self.forecast.measured_check = self.forecast.for_the_lead(seconds) if is_default else seconds
            self._checked.append(candidate)
        return candidate

    def time(self, arm: Candidate) -> float:
        """A route that hugs a limit can pass one timing by luck, so the median of its timings must pass too."""
        try:
            cost = self._measure(arm, "none").costs[self.goal]
            if len(arm.measurements) >= _TIMINGS_FOR_A_MEDIAN and arm.build.key != self._evaluator.space.default_key:
                runs = [each.metrics for each in arm.measurements]
                names = set(runs[0]).intersection(*runs)
                self.objective.check_limits({name: statistics.median(run[name] for run in runs) for name in names})
            return cost
        except RouteFailed as failure:
            raise CandidateFailed(arm, failure) from failure

    def _measure(self, candidate: Candidate, check: Check) -> Measured:
        checking = self.forecast.check() if check == "final" else 0.0
        fits = self.timings_left() >= 1 + self._in_timings(checking) or self._fits_the_grace(checking)
        # The default's check is tried in any case, if need be with a rough timing. Nothing is delivered without it.
        if not fits and (self.calls or self._cancel.is_set()):
            raise OutOfTime
        started = time.monotonic()
        if started - self._last_told >= SECONDS_BETWEEN_LINES:
            done, self._last_told = counted(len(self._seconds) - 1, "timing"), started
            self._reporter.listener.note(
                f"Still confirming, after {done} and {format_duration(started - self._began)}."
            )
        self.calls += 1
        evaluator = self._evaluator
        if check == "final" and evaluator.timeout:  # It runs more samples than any trial did, and the largest shapes.
            evaluator = replace(evaluator, timeout=_FINAL_CHECK_TIMEOUTS * evaluator.timeout)
        build, rough = candidate.build, None if fits else SearchTiming()
        measured = self._attempt(build.key, lambda: evaluator.measure(build, check, rough))
        measurement = measured.measurement
        self._seconds.append(time.monotonic() - started - measurement.check_seconds + measurement.seconds_saved)
        candidate.measurements.append(measurement)
        candidate.costs.append(measured.costs[self.goal])
        return measured

    def _in_timings(self, seconds: float) -> float:
        return seconds / max(self._timing_seconds(), 1e-9)

    def _fits_the_grace(self, check_seconds: float) -> bool:
        needed = max(0.0, check_seconds + self._timing_seconds() - _OVERRUN_SECONDS)
        return self.builds.holds_files and self._seconds_left() >= needed

    def _timing_seconds(self) -> float:
        recent = statistics.median(self._seconds[-7:])
        # The first timings find their workers started, which later ones do not.
        return recent if len(self._seconds) > 2 * _SPARES else max(recent, self._seconds[0])

    def _seconds_left(self) -> float:
        return self._end - time.monotonic()

    def _attempt(self, key: Key, work: Callable[[], _Result]) -> _Result:
        """A route's first crash may be the machine's, so only a second counts."""
        try:
            return work()
        except Cancelled as error:
            raise OutOfTime from error
        except Crashed as crash:
            if key in self._crashed:
                raise
            self._crashed.add(key)
            route = " ".join(change_words(self._evaluator.space.changes(key))) or "the default route"
            self._reporter.warn(f"A step of the confirmation crashed with {route}, and is repeated: {crash}")
        return self._attempt(key, work)


def start_alarm(seconds: float, event: threading.Event) -> threading.Timer:
    alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX / 2), event.set)
    alarm.daemon = True
    alarm.start()
    return alarm
