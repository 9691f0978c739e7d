"""The record of the evidence, as `best/record.json` holds it."""

from __future__ import annotations

import math
import statistics
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

import optroute
from optroute.study import ranking
from optroute.study.budget import DevicePool
from optroute.study.confirm.confirmation import Outcome, Share
from optroute.study.confirm.finalists import Rejection
from optroute.study.confirm.remeasure import Candidate
from optroute.study.observations import importance_of
from optroute.study.plan import Plan
from optroute.study.storage.folder import DEFAULT_FOLDER
from optroute.study.storage.store import FORMAT, Store
from optroute.study.trial import count_failures


def compose(
    plan: Plan, store: Store, outcome: Outcome, pool: DevicePool, search_seconds: float, seed: int, warnings: list[str]
) -> dict[str, Any]:
    winner = _describe(plan, outcome.winner, "")
    default = winner if outcome.default is outcome.winner else _describe(plan, outcome.default, f"{DEFAULT_FOLDER}/")
    return {
        "format": FORMAT,
        "verdict": outcome.verdict,
        "speedup": asdict(outcome.speedup) if outcome.speedup else dict.fromkeys(("estimate", "low", "high")),
        "route": winner and winner["route"],
        "artifact": winner and winner["artifact"],
        "route_credited": outcome.second_build is not None and outcome.second_build.low > 1,
        "rebuild": _rebuild_command(plan, winner),
        "backend": plan.backend.name,
        "objective": {
            **plan.objective.to_json(),
            "confirmed": plan.objective.goals[outcome.goal].name or None,
        },
        "winner": winner,
        "default": default,
        "default_failure": None if default else _default_failure(store, outcome),
        "confirmation": _confirmation(plan, outcome),
        "gains": {group: _share(plan, share) for group, share in outcome.shares.items()},
        "front": _front(plan, store),
        # It takes about a second, which a function's caller pays only on asking for `Result.importance`.
        "importance": importance_of(store.trials, outcome.goal).to_json() if plan.backend.artifact_name else None,
        "study": _search(plan, store, pool, search_seconds, seed, winner, default),
        **plan.context,
        "warnings": warnings,
        "optroute": optroute.__version__,
        "written": datetime.now(timezone.utc).isoformat(timespec="seconds"),
    }


def _rebuild_command(plan: Plan, winner: dict[str, Any] | None) -> list[str] | None:
    if not winner or not plan.single_build:
        return None
    return [*plan.single_build, *(f"--pin={name}={value}" for name, value in winner["changes"].items())]


def _describe(plan: Plan, candidate: Candidate | None, prefix: str) -> dict[str, Any] | None:
    if candidate is None:
        return None
    build, name = candidate.build, plan.backend.artifact_name
    changes = plan.space.changes(build.key)
    metrics = [measurement.metrics for measurement in candidate.evidence]
    details = [{k: v for k, v in measurement.details.items() if k != "warnings"} for measurement in candidate.evidence]
    memory = [
        measurement.metrics["memory"] for measurement in candidate.measurements if "memory" in measurement.metrics
    ]
    return {
        "trial": candidate.trial.number if candidate.trial else None,
        "route": plan.space.decode(build.key),
        "changes": changes,
        "changes_numerics": [knob for knob in changes if plan.space[knob].numerics],
        "artifact": name and {"path": prefix + name, "sha256": build.files[name], "files": build.files},
        "metrics": _typical(metrics) if metrics else candidate.trial and candidate.trial.metrics,
        "peak_memory": max(memory, default=None),
        "timing": _typical(details) if details else {},
        "timings": len(metrics),
        "accuracy": candidate.accuracy,
        "build": {
            "fingerprint": build.fingerprint,
            "seconds": build.seconds,
            "alone": build.alone,
            "details": build.details,
        },
    }


def _default_failure(store: Store, outcome: Outcome) -> dict[str, Any] | None:
    default = store.default
    if default and default.failure:
        return {
            "trial": default.number,
            **{name: getattr(default, name) for name in ("failure", "message", "accuracy")},
        }
    return next((_rejection(rejected) for rejected in outcome.rejected if rejected.trial is default), None)


def _rejection(rejected: Rejection) -> dict[str, Any]:
    trial, failure = rejected.trial, rejected.failure
    number = trial.number if trial else None
    return {"trial": number, "failure": failure.failure, "message": str(failure), "accuracy": failure.accuracy}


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


def _confirmation(plan: Plan, outcome: Outcome) -> dict[str, Any]:
    test, challenger = outcome.test, outcome.challenger
    sign = plan.objective.goals[outcome.goal].sign
    return {
        "complete": outcome.complete,
        "pairs": test.rounds if test else 0,
        "alpha": test and test.alpha,
        "default": [sign * cost for cost in test.costs[0]] if test else [],
        "challenger": test
        and challenger
        and {
            "trial": challenger.trial.number if challenger.trial else None,
            "changes": plan.space.changes(challenger.build.key),
            "speedup": asdict(test.speedup()),
            "values": [sign * cost for cost in test.costs[1]],
        },
        "second_build": outcome.second_build and asdict(outcome.second_build),
        "kept_older_result": outcome.kept_incumbent,
        "rejected": [_rejection(rejected) for rejected in outcome.rejected],
    }


def _share(plan: Plan, share: Share) -> dict[str, Any]:
    without = {"changes": plan.space.changes(share.without.build.key), "speedup": asdict(share.speedup_without)}
    return {"speedup": asdict(share.speedup), "without": without}


def _front(plan: Plan, store: Store) -> list[dict[str, Any]]:
    trials = ranking.front(store.trials) if len(plan.objective.goals) > 1 else []
    return [{"trial": trial.number, "values": list(trial.values), "changes": trial.changes} for trial in trials]


def _search(
    plan: Plan,
    store: Store,
    pool: DevicePool,
    search_seconds: float,
    seed: int,
    winner: dict[str, Any] | None,
    default: dict[str, Any] | None,
) -> dict[str, Any]:
    spent, payback = pool.budget.spent(), None
    if plan.backend.latency_in_ms and winner and default and winner is not default:
        saved_ms = default["metrics"]["latency"] - winner["metrics"]["latency"]
        payback = math.ceil(1000 * spent / saved_ms) if saved_ms > 0 else None
    return {
        "sampler": store.state["sampler"],
        "seed": seed,
        "trials": len(store.trials),
        "failures": count_failures(store.trials),
        "devices": [device.name for device in pool],
        "budget_seconds": pool.budget.total,
        "spent_seconds": spent,
        "search_seconds": search_seconds,
        "confirmation_seconds": spent - search_seconds,
        "inferences_to_pay_back": payback,
        "identity": store.header.identity,
    }
