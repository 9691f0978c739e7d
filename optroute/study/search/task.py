"""One piece of the search's work, and its outcome."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from optroute.errors import AccuracyFailed, Crashed, MachineFault, RouteFailed, TimedOut
from optroute.space import Key
from optroute.study.evaluator import Evaluator, Measured, SearchTiming
from optroute.study.search.device_state import DeviceState
from optroute.study.storage.builds import Build
from optroute.study.trial import Trial
from optroute.workers.device import Device

Purpose = Literal["trial", "baseline", "health_check", "retime"]
"""Besides trials: another build of the default to compete as the baseline, one to see that the machine still builds,
and a timing of it against drift."""


@dataclass(frozen=True)
class Task:
    key: Key
    purpose: Purpose = "trial"
    alone: bool = False
    failed_among: int = 0
    """For a second try, how many builds ran at once when the first failed."""
    only_on: Device | None = None
    fresh: bool = False
    """Whether it is a second try of what failed after another route's build in the same process."""


class Claims:
    """For each distinct artifact, by its fingerprint, the run that is measuring it or the trial that has."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._owners: dict[str | None, TaskRun | Trial] = {t.fingerprint: t for t in reversed(trials) if t.fingerprint}
        self._lock = threading.Lock()

    def owner(self, fingerprint: str | None) -> TaskRun | Trial | None:
        return self._owners.get(fingerprint)

    def take(self, fingerprint: str | None, run: TaskRun) -> bool:
        with self._lock:
            return fingerprint is None or self._owners.setdefault(fingerprint, run) is run

    def settle(self, trial: Trial) -> None:
        if trial.fingerprint:
            self._owners[trial.fingerprint] = trial

    def release(self, fingerprint: str | None, owner: TaskRun | Trial) -> None:
        with self._lock:
            if self._owners.get(fingerprint) is owner:
                del self._owners[fingerprint]


@dataclass(eq=False)
class TaskRun:
    task: Task
    state: DeviceState
    evaluator: Evaluator
    claims: Claims
    baseline: Build | None = None
    """A build of the default that is known to run."""
    timing: SearchTiming = field(default_factory=SearchTiming)
    on_builder_free: Callable[[], None] = lambda: None

    started: float = field(default_factory=time.monotonic)
    builds_finished_before: int = 0
    concurrency: int = 1
    """The device's limit when it started."""
    neighbours: int = 0
    """The most other builds that ran beside it."""
    shared_host: bool = False
    """Whether anything else ran on its host meanwhile."""
    build: Build | None = None
    measured: Measured | None = None
    failure: RouteFailed | None = None
    is_duplicate: bool = False
    failed_after: float = 0.0
    """How long the step that failed took."""
    measuring_share: float = 0.0
    """The seconds of the budget that its check and its timing were charged."""

    @property
    def shares_builder(self) -> bool:
        return self.evaluator.backend.keeps_builders and self.task.purpose == "trial" and not self.task.fresh

    @property
    def is_building(self) -> bool:
        return self.build is None and self.task.purpose != "retime"

    @property
    def checking_share(self) -> float:
        """The part of `measuring_share` that went to the check."""
        if self.measured is None:
            return self.measuring_share if isinstance(self.failure, AccuracyFailed) else 0.0
        return self.measuring_share * min(1.0, self.measured.measurement.check_seconds / (self.measured.seconds or 1))

    def execute(self) -> None:
        step_started = self.started
        try:
            if self.task.purpose == "retime":
                self._retime()
                return
            task, is_trial = self.task, self.task.purpose == "trial"
            build = self.evaluator.build(task.key, task.alone, is_trial, fresh=not self.shares_builder)
            if self.shares_builder:
                self.on_builder_free()
            self.build, step_started = build, time.monotonic()
            if is_trial:
                self.is_duplicate = not self.claims.take(self.build.fingerprint, self)
            if not self.is_duplicate:
                self._measure(self.build)
        except RouteFailed as failure:
            self.failure, self.failed_after = failure, time.monotonic() - step_started

    def cancel(self) -> None:
        assert self.evaluator.cancel
        self.evaluator.cancel.set()

    def _measure(self, build: Build) -> None:
        try:
            self.measured = self.evaluator.measure(build, "search", self.timing)
        except (Crashed, TimedOut):
            # The route is to blame only if the default still runs.
            if self.baseline:
                self._retime()
                self.measured = None
            raise
        self.evaluator.objective.check_limits(self.measured.measurement.metrics)

    def _retime(self) -> None:
        assert self.baseline
        try:
            self.measured = self.evaluator.measure(self.baseline, "none", SearchTiming())
        except RouteFailed as failure:
            raise MachineFault(
                f"The default route ran before, and now fails on {self.state.device.name}: {failure}"
            ) from failure
