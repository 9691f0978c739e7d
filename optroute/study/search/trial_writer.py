"""Turning finished runs into stored trials."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from optroute.errors import InputError
from optroute.objective import MissingMetric
from optroute.study.evaluator import Measured
from optroute.study.search.device_state import MOST_MEASURE_SPARES, DeviceState
from optroute.study.search.task import Claims, TaskRun
from optroute.study.state import Study
from optroute.study.trial import Trial

_LONGEST_MESSAGE = 1000


class TrialWriter:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._measured = {trial.fingerprint: trial for trial in reversed(study.trials) if trial.fingerprint}
        self.claims = Claims(list(self._measured))
        self.duplicates: list[TaskRun] = []
        """Attempts that wait for another's measurement of the same artifact."""

    def enter(self, run: TaskRun) -> None:
        if run.is_duplicate:
            self.duplicates.append(run)
            return
        if isinstance(run.failure, MissingMetric) and not self._study.trials:
            raise InputError(str(run.failure))
        if run.measured and "timing_seconds" not in self._study.store.state:
            self.note_timing_cost(run.measured, run.state)
        trial = self._trial(run)
        self._store(run, trial)
        if trial.fingerprint:
            self._measured[trial.fingerprint] = trial
            self.claims.settle(trial.fingerprint, run, measured=True)

    def drop(self, run: TaskRun) -> None:
        """Forget an run that says nothing about its route."""
        if run.build:
            self.claims.settle(run.build.fingerprint, run, measured=False)
            self._study.builds.discard(run.build)

    def withdraw(self, failed: Iterable[Trial]) -> list[Trial]:
        """Take back failures that were the machine's, and the duplicates that shared them. Gives all of these."""
        numbers = {trial.number for trial in failed}
        withdrawn = [trial for trial in self._study.trials if {trial.number, trial.same_as} & numbers]
        self._study.store.retract({trial.number for trial in withdrawn})
        for trial in withdrawn:
            if trial.fingerprint and self._measured.get(trial.fingerprint) is trial:
                del self._measured[trial.fingerprint]
                self.claims.release(trial.fingerprint)
        return withdrawn

    def resolve_duplicates(self) -> list[TaskRun]:
        """Store the duplicates whose original has been measured. Gives those whose original was dropped."""
        orphans, waiting, self.duplicates = [], self.duplicates, []
        for duplicate in waiting:
            assert duplicate.build
            if original := self._measured.get(duplicate.build.fingerprint or ""):
                own = self._trial(duplicate)
                taken = {
                    name: getattr(original, name)
                    for name in ("values", "costs", "failure", "message", "metrics", "accuracy")
                }
                self._store(duplicate, replace(own, same_as=original.number, **taken))
            elif self.claims.is_taken(duplicate.build.fingerprint):
                self.duplicates.append(duplicate)
            else:
                self.drop(duplicate)
                orphans.append(duplicate)
        return orphans

    def note_timing_cost(self, measured: Measured, state: DeviceState) -> None:
        """Several workers start side by side, so a timing waits for only a part of one start."""
        start = measured.start_seconds / min(state.device.capacity(0), MOST_MEASURE_SPARES)
        self._study.store.put(timing_seconds=start + measured.seconds - measured.measurement.check_seconds)

    def _trial(self, run: TaskRun) -> Trial:
        build, measured, failure = run.build, run.measured, run.failure
        costs = measured.costs if measured and not failure else ()
        goals = self._study.plan.objective.goals
        return Trial(
            number=self._study.store.next_number(),
            space=self._study.space,
            key=run.task.key,
            values=tuple(goal.sign * cost for goal, cost in zip(goals, costs, strict=False)),
            costs=run.state.drift.removed_from(costs),
            failure=failure.failure if failure else None,
            message=str(failure)[:_LONGEST_MESSAGE] if failure else "",
            metrics=measured.measurement.metrics if measured else {},
            accuracy=measured.measurement.accuracy if measured else failure.accuracy if failure else None,
            build_seconds=build.seconds if build else run.failed_after,
            measure_seconds=measured.seconds if measured else run.failed_after if build else 0.0,
            spent=self._study.budget.spent(),
            device=run.state.device.name,
            fingerprint=build.fingerprint if build else None,
            cached=build is not None and build.cached,
        )

    def _store(self, run: TaskRun, trial: Trial) -> None:
        study = self._study
        if run.build and study.builds_artifacts:
            study.listener.built(trial, study.builds.folder(run.build))
            # The build goes first, so that no stored trial lacks its own after a kill.
            (study.builds.discard if trial.failure else study.builds.keep)(run.build)
        study.store.add(trial, run.failure.log if run.failure else "")
        study.listener.trial(trial)
