"""Filling the record from the outcome of a confirmation."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from optroute import record
from optroute.measure.paired_test import USUAL_MIN_GAIN
from optroute.objective import ITEMS
from optroute.study import ranking
from optroute.study.confirm.confirmation import Outcome
from optroute.study.confirm.finalists import Rejection
from optroute.study.confirm.profiling import Profiler
from optroute.study.confirm.remeasure import Candidate
from optroute.study.coverage import coverage_of
from optroute.study.events import Reporter
from optroute.study.explanation import explain_with_next_step
from optroute.study.ledger import seconds_by_use
from optroute.study.meter import DevicePool
from optroute.study.observations import importance_of
from optroute.study.plan import Plan
from optroute.study.storage.store import Store
from optroute.study.trial import Trial, count_failures
from optroute.version import VERSION


@dataclass(frozen=True)
class Evidence:
    """Writes down what one run of a study knows."""

    plan: Plan
    store: Store
    pool: DevicePool
    reporter: Reporter
    profiler: Profiler

    def record_of(self, outcome: Outcome, confirmation_seconds: float) -> record.Record:
        plan, winner = self.plan, self._measured(outcome.winner, "")
        is_default = outcome.default is outcome.winner
        default = winner if is_default else self._measured(outcome.default, f"{record.DEFAULT_FOLDER}/")
        pins = [f"--pin={name}={value}" for name, value in winner.changes.items()] if winner else []
        confirmed = plan.objective.goals[outcome.goal].name or None
        found = record.Record(
            format=record.FORMAT,
            verdict=outcome.verdict,
            speedup=outcome.speedup,
            route=winner.route if winner else None,
            artifact=winner.artifact if winner else None,
            route_credited=outcome.is_credited,
            rebuild=[*plan.single_build, *pins] if winner and plan.single_build else None,
            backend=plan.backend.name,
            objective=record.ObjectiveInfo(**plan.objective.to_json(), confirmed=confirmed),
            winner=winner,
            default=default,
            default_failure=None if default else _default_failure(self.store.trials[0], outcome.rejected),
            confirmation=_confirmation(plan, outcome),
            gains=outcome.gains,
            **self._of_the_search(outcome.goal, winner, default, confirmation_seconds),
            **plan.context.to_json(),
            warnings=self.reporter.warnings,
            optroute=VERSION,
        )
        return found.model_copy(update={"explanation": explain_with_next_step(found)})

    def brought_up_to_date(self, earlier: record.Record, confirmation_seconds: float) -> record.Record:
        """The same verdict, for a study that has searched on since."""
        goal = earlier.confirmed_goal(self.plan.objective)
        update = self._of_the_search(goal, earlier.winner, earlier.default, confirmation_seconds)
        warnings = list(dict.fromkeys([*earlier.warnings, *self.reporter.warnings]))
        updated = earlier.model_copy(update={**update, "warnings": warnings})
        return updated.model_copy(update={"explanation": explain_with_next_step(updated)})

    def _of_the_search(
        self, goal: int, winner: record.MeasuredRoute | None, default: record.MeasuredRoute | None, confirming: float
    ) -> dict[str, Any]:
        plan, store, trials = self.plan, self.store, self.store.trials
        # It takes about a second, which a function's caller pays only on asking for `Result.importance`.
        importance = importance_of(trials, goal).to_json() if plan.backend.artifact_name else None
        spent = self.pool.meter.spent()
        front = ranking.front(trials) if len(plan.objective.goals) > 1 else []
        return {
            "front": [record.FrontPoint(trial=t.number, values=list(t.values), changes=t.changes) for t in front],
            "importance": importance,
            "coverage": coverage_of(trials, plan.first, goal, self._min_gain()),
            "study": record.StudyInfo(
                sampler=store.state["sampler"],
                seed=store.state["seed"],
                trials=len(trials),
                failures=count_failures(trials),
                devices=[device.name for device in self.pool],
                budget_seconds=self.pool.meter.total,
                spent_seconds=spent,
                search_seconds=spent - confirming,
                confirmation_seconds=confirming,
                inferences_to_pay_back=_pay_back(spent, winner, default) if plan.backend.latency_in_ms else None,
                identity=store.header.identity,
                seconds_by_use=seconds_by_use(store.state, trials, spent),
            ),
            "written": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        }

    def _min_gain(self) -> float:
        """Within this share of the default, a trial shows no effect."""
        if self.store.state.get("repeats_exactly"):
            return self.plan.min_gain or 0.0
        return self.plan.min_gain or USUAL_MIN_GAIN

    def _measured(self, candidate: Candidate | None, prefix: str) -> record.MeasuredRoute | None:
        if candidate is None:
            return None
        plan = self.plan
        build, trial, name = candidate.build, candidate.trial, plan.backend.artifact_name
        changes = plan.space.changes(build.key)
        metrics = [measurement.metrics for measurement in candidate.evidence]
        details = [
            {k: v for k, v in measurement.details.items() if k != "warnings"} for measurement in candidate.evidence
        ]
        memory = [each.metrics["memory"] for each in candidate.measurements if "memory" in each.metrics]
        return record.MeasuredRoute(
            trial=trial.number if trial else None,
            route=plan.space.decode(build.key),
            changes=changes,
            changes_numerics=[knob for knob in changes if plan.space[knob].numerics],
            artifact=record.Artifact(path=prefix + name, sha256=build.files[name], files=build.files) if name else None,
            metrics=_typical(metrics) if metrics else trial.metrics if trial else {},
            peak_memory=max(memory, default=None),
            timing=record.TimingInfo(**(_typical(details) if details else {})),
            timings=len(metrics),
            accuracy=candidate.accuracy,
            build=record.BuildInfo(
                fingerprint=build.fingerprint, seconds=build.seconds, alone=build.alone, details=build.details
            ),
            profile=self.profiler.profile_of(build),
        )


def _default_failure(default: Trial, rejected: Sequence[Rejection]) -> record.Failure | None:
    if failure := default.failure:
        return record.Failure(trial=default.number, failure=failure, message=default.message, accuracy=default.accuracy)
    return next((_failure(rejection) for rejection in rejected if rejection.trial is default), None)


def _failure(rejection: Rejection) -> record.Failure:
    number, failure = rejection.trial.number if rejection.trial else None, rejection.failure
    return record.Failure(trial=number, failure=failure.failure, message=str(failure), accuracy=failure.accuracy)


def _typical(repeats: list[Any]) -> Any:
    """The median of each number over several measurements of one form. Other things come from the last."""
    last = repeats[-1]
    if isinstance(last, dict):
        return {key: _typical([r[key] for r in repeats if isinstance(r, dict) and key in r]) for key in last}
    if isinstance(last, list) and all(isinstance(r, list) and len(r) == len(last) for r in repeats):
        return [_typical(list(items)) for items in zip(*repeats, strict=True)]
    if all(isinstance(r, int | float) and not isinstance(r, bool) for r in repeats):
        return statistics.median_low(repeats) if isinstance(last, int) else statistics.median(repeats)
    return last


def _confirmation(plan: Plan, outcome: Outcome) -> record.ConfirmationInfo:
    test, finalist, challenger = outcome.test, outcome.challenger, None
    sign = plan.objective.goals[outcome.goal].sign
    if test and finalist:
        challenger = record.Challenger(
            trial=finalist.trial.number if finalist.trial else None,
            changes=plan.space.changes(finalist.build.key),
            speedup=test.speedup(),
            values=[sign * cost for cost in test.costs[1]],
        )
    return record.ConfirmationInfo(
        complete=outcome.complete,
        pairs=test.rounds if test else 0,
        alpha=test.alpha if test else None,
        default=[sign * cost for cost in test.costs[0]] if test else [],
        challenger=challenger,
        second_build=outcome.second_build,
        kept_older_result=outcome.kept_incumbent,
        rejected=list(map(_failure, outcome.rejected)),
        min_gain=test.required_gain if test else None,
    )


def _pay_back(spent: float, winner: record.MeasuredRoute | None, default: record.MeasuredRoute | None) -> int | None:
    """The number of inferences that save as much time as the study has spent."""
    both = [each.metrics for each in (default, winner) if each]
    each_ms = [1000 / metrics[ITEMS] if ITEMS in metrics else metrics["latency"] for metrics in both]
    saved_ms = each_ms[0] - each_ms[1] if winner and default else 0
    return math.ceil(1000 * spent / saved_ms) if saved_ms > 0 else None
