"""Turning finished task runs into stored trials."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from optroute.errors import InputError
from optroute.objective import MissingMetric
from optroute.study import ranking
from optroute.study.evaluator import Measured
from optroute.study.events import Reporter
from optroute.study.meter import Meter
from optroute.study.search.device_state import MOST_MEASURE_SPARES
from optroute.study.search.task import Claims, TaskRun
from optroute.study.storage.builds import BuildStore
from optroute.study.storage.store import Store
from optroute.study.trial import Trial
from optroute.workers.device import Device

_LONGEST_MESSAGE = 1000
_SHARED_BY_DUPLICATES = ("values", "costs", "failure", "message", "metrics", "accuracy")


class TrialWriter:
    def __init__(self, store: Store, builds: BuildStore, meter: Meter, reporter: Reporter) -> None:
        self._store, self._builds, self._meter, self._reporter = store, builds, meter, reporter
        self.claims = Claims(store.trials)
        self.duplicates: list[TaskRun] = []
        """Runs that wait for another's measurement of the same artifact."""

    def add(self, run: TaskRun) -> None:
        if run.is_duplicate:
            self.duplicates.append(run)
            return
        if isinstance(run.failure, MissingMetric) and not self._store.trials:
            raise InputError(str(run.failure))
        if run.measured and "timing_seconds" not in self._store.state:
            self.note_timing_cost(run.measured, run.state.device)
            self._store.put(check_seconds=_whole_check(run.measured))
        self._write(run, trial := self._trial(run))
        if (
            run.measured
            and (first := self._store.state.get("check_seconds"))
            and trial is ranking.best(self._store.trials)
        ):
            self._store.put(lead_check_share=min(1.0, _whole_check(run.measured) / first))
        self.claims.settle(trial)
        if run.failure and trial is self._store.default:
            why = str(run.failure).rstrip(".") or "no reason was given"
            self._reporter.warn(f"The default route fails ({trial.failure}): {why}. No speed-up will be claimed.")

    def drop(self, run: TaskRun) -> None:
        """Forget a run that says nothing about its route."""
        if run.build:
            self.claims.release(run.build.fingerprint, run)
            self._builds.discard(run.build)

    def retract(self, failed: Iterable[Trial]) -> list[Trial]:
        """Take back failures that were the machine's, and the duplicates that shared them. Gives all of these."""
        numbers = {trial.number for trial in failed}
        retracted = [trial for trial in self._store.trials if {trial.number, trial.same_as} & numbers]
        if retracted:  # Listeners hear first, so that after a kill none of them has a trial that the store lacks.
            self._reporter.listener.retracted(retracted)
        self._store.retract({trial.number for trial in retracted})
        for trial in retracted:
            self.claims.release(trial.fingerprint, trial)
        return retracted

    def resolve_duplicates(self) -> list[TaskRun]:
        """Store the duplicates whose original has been measured. Gives those whose original was dropped."""
        orphans, waiting, self.duplicates = [], self.duplicates, []
        for run in waiting:
            assert run.build
            original = self.claims.owner(run.build.fingerprint)
            if isinstance(original, Trial):
                shared = {name: getattr(original, name) for name in _SHARED_BY_DUPLICATES}
                self._write(run, replace(self._trial(run), same_as=original.number, **shared))
            elif original:
                self.duplicates.append(run)
            else:
                self.drop(run)
                orphans.append(run)
        return orphans

    def note_timing_cost(self, measured: Measured, device: Device) -> None:
        """Several workers start side by side, so a timing waits for only a part of one start."""
        start = measured.start_seconds / min(device.capacity(0), MOST_MEASURE_SPARES)
        self._store.put(
            timing_seconds=start + measured.seconds - measured.measurement.check_seconds,
            finalist_extra_seconds=measured.measurement.seconds_saved,
        )

    def _trial(self, run: TaskRun) -> Trial:
        build, measured, failure = run.build, run.measured, run.failure
        costs = measured.costs if measured and not failure else ()
        goals = self._store.header.objective.goals
        return Trial(
            number=self._store.next_number(),
            space=self._store.space,
            key=run.task.key,
            values=tuple(goal.sign * cost for goal, cost in zip(goals, costs, strict=False)),
            costs=run.state.drift.removed_from(costs),
            failure=failure.failure if failure else None,
            message=str(failure)[:_LONGEST_MESSAGE] if failure else "",
            metrics=measured.measurement.metrics if measured else {},
            accuracy=measured.measurement.accuracy if measured else failure.accuracy if failure else None,
            build_seconds=build.seconds if build else run.failed_after,
            measure_seconds=measured.seconds if measured else run.failed_after if build else 0.0,
            spent=self._meter.spent(),
            device=run.state.device.name,
            fingerprint=build.fingerprint if build else None,
            cached=build is not None and build.cached,
            in_used_worker=build is not None and build.in_used_worker,
        )

    def _write(self, run: TaskRun, trial: Trial) -> None:
        if run.build and run.build.name:
            self._reporter.listener.built(trial, self._builds.folder(run.build), run.build.details)
            # The build goes first, so that no stored trial lacks its own after a kill.
            (self._builds.discard if trial.failure else self._builds.keep)(run.build)
        self._store.add(trial, run.failure.log if run.failure else "")
        self._reporter.listener.trial(trial)


def _whole_check(measured: Measured) -> float:
    """The seconds that a trial's check would have taken if it had not ended early."""
    report = measured.measurement.accuracy or {}
    seen = report["samples"] / sum(report["checked"].values()) if "checked" in report else 1
    return measured.measurement.check_seconds / seen
