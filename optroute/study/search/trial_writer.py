"""Turning finished attempts into stored trials."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from optroute.errors import InputError
from optroute.objective import MissingMetric
from optroute.study.evaluator import Measured
from optroute.study.search.device_state import MOST_MEASURE_SPARES, Lane
from optroute.study.search.task import Attempt, Claims
from optroute.study.state import Study
from optroute.study.trial import Trial

_LONGEST_MESSAGE = 1000


class Ledger:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._measured = {trial.fingerprint: trial for trial in reversed(study.trials) if trial.fingerprint}
        self.claims = Claims(list(self._measured))
        self.twins: list[Attempt] = []
        """Attempts that wait for another's measurement of the same artifact."""

    def enter(self, attempt: Attempt) -> None:
        if attempt.is_twin:
            self.twins.append(attempt)
            return
        if isinstance(attempt.failure, MissingMetric) and not self._study.trials:
            raise InputError(str(attempt.failure))
        if attempt.measured and "timing_seconds" not in self._study.store.state:
            self.note_timing_cost(attempt.measured, attempt.lane)
        trial = self._trial(attempt)
        self._store(attempt, trial)
        if trial.fingerprint:
            self._measured[trial.fingerprint] = trial
            self.claims.settle(trial.fingerprint, attempt, measured=True)

    def drop(self, attempt: Attempt) -> None:
        """Forget an attempt that says nothing about its route."""
        if attempt.build:
            self.claims.settle(attempt.build.fingerprint, attempt, measured=False)
            self._study.shelf.discard(attempt.build)

    def withdraw(self, failed: Iterable[Trial]) -> list[Trial]:
        """Take back failures that were the machine's, and the twins that shared them. Gives all of these."""
        numbers = {trial.number for trial in failed}
        withdrawn = [trial for trial in self._study.trials if {trial.number, trial.same_as} & numbers]
        self._study.store.retract({trial.number for trial in withdrawn})
        for trial in withdrawn:
            if trial.fingerprint and self._measured.get(trial.fingerprint) is trial:
                del self._measured[trial.fingerprint]
                self.claims.release(trial.fingerprint)
        return withdrawn

    def resolve_twins(self) -> list[Attempt]:
        """Store the twins whose original has been measured. Gives those whose original was dropped."""
        orphans, waiting, self.twins = [], self.twins, []
        for twin in waiting:
            assert twin.build
            if original := self._measured.get(twin.build.fingerprint or ""):
                own = self._trial(twin)
                taken = {
                    name: getattr(original, name)
                    for name in ("values", "costs", "failure", "message", "metrics", "accuracy")
                }
                self._store(twin, replace(own, same_as=original.number, **taken))
            elif self.claims.is_taken(twin.build.fingerprint):
                self.twins.append(twin)
            else:
                self.drop(twin)
                orphans.append(twin)
        return orphans

    def note_timing_cost(self, measured: Measured, lane: Lane) -> None:
        """Several workers start side by side, so a timing waits for only a part of one start."""
        start = measured.start_seconds / min(lane.device.capacity(0), MOST_MEASURE_SPARES)
        self._study.store.put(timing_seconds=start + measured.seconds - measured.measurement.check_seconds)

    def _trial(self, attempt: Attempt) -> Trial:
        build, measured, failure = attempt.build, attempt.measured, attempt.failure
        costs = measured.costs if measured and not failure else ()
        goals = self._study.plan.objective.goals
        return Trial(
            number=self._study.store.next_number(),
            space=self._study.space,
            key=attempt.order.key,
            values=tuple(goal.sign * cost for goal, cost in zip(goals, costs, strict=False)),
            costs=attempt.lane.drift.removed_from(costs),
            failure=failure.failure if failure else None,
            message=str(failure)[:_LONGEST_MESSAGE] if failure else "",
            metrics=measured.measurement.metrics if measured else {},
            accuracy=measured.measurement.accuracy if measured else failure.accuracy if failure else None,
            build_seconds=build.seconds if build else attempt.failed_after,
            measure_seconds=measured.seconds if measured else attempt.failed_after if build else 0.0,
            spent=self._study.budget.spent(),
            device=attempt.lane.device.name,
            fingerprint=build.fingerprint if build else None,
            cached=build is not None and build.cached,
        )

    def _store(self, attempt: Attempt, trial: Trial) -> None:
        study = self._study
        if attempt.build and study.builds_artifacts:
            study.listener.built(trial, study.shelf.folder(attempt.build))
            # The build goes first, so that no stored trial lacks its own after a kill.
            (study.shelf.discard if trial.failure else study.shelf.keep)(attempt.build)
        study.store.add(trial, attempt.failure.log if attempt.failure else "")
        study.listener.trial(trial)
