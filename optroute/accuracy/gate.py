"""The accuracy gate: every output of every sample against its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from optroute.accuracy.comparison import Difference, Mismatch, Sample, Tensors
from optroute.accuracy.goal import SCORE, Goal, Scoring, drop_text
from optroute.accuracy.metrics import DEFAULT_METRIC, METRICS, difference
from optroute.accuracy.pool import Pool
from optroute.accuracy.vacuous import vacuous_text
from optroute.errors import AccuracyFailed
from optroute.text import counted


class Rule(Protocol):
    @property
    def outputs(self) -> list[str]: ...

    def describe(self) -> dict[str, Any]:
        """The rule as the record gives it, with at least `metric` and `threshold`."""

    def compare(self, sample: Sample) -> Difference:
        """The difference between the sample's outputs and its reference. It may raise `Mismatch`."""


@dataclass(frozen=True)
class Tolerance:
    """One output under one metric."""

    output: str
    metric: str
    threshold: float
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def outputs(self) -> list[str]:
        return [self.output]

    @property
    def sees_small_values(self) -> bool:
        return self.metric in (DEFAULT_METRIC, "exact", "set")

    def describe(self) -> dict[str, Any]:
        return {"metric": self.metric, "threshold": self.threshold, **self.options}

    def compare(self, sample: Sample) -> Difference:
        return difference(self.metric, self.output, sample, **self.options)


@dataclass(frozen=True)
class AccuracyGate:
    rules: Mapping[str, Rule]
    """The rules, by the output that each is for, or by a name in brackets for one that takes several."""
    vacuous: Mapping[str, str] = field(default_factory=dict)
    """Why an output's reference proves nothing, for those that do not."""

    @property
    def goal(self) -> Goal | None:
        return next((rule for rule in self.rules.values() if isinstance(rule, Goal)), None)

    def pool(self, references: Iterable[Tensors]) -> Pool:
        tolerances = (rule for rule in self.rules.values() if isinstance(rule, Tolerance))
        return Pool({rule.output for rule in tolerances if METRICS[rule.metric].scales_locally}, references)

    def report(self, samples: Iterable[Sample], pool: Pool | None = None, scored: str = "") -> dict[str, Any]:
        """The worst error under each rule, whether or not it passes. Without a `pool`, the samples make their own.

        A goal's score is taken over the samples whose role is `scored`.
        """
        if pool is None:
            samples = list(samples)
            pool = self.pool(sample.reference for sample in samples)
        scoring = Scoring(self.goal, scored) if self.goal and scored else None
        rules, by_sample = {**self.rules, SCORE: scoring} if scoring else self.rules, []
        for number, sample in enumerate(map(pool.with_peers, samples)):
            by_sample.append({name: {**_check(rule, sample), "sample": number} for name, rule in rules.items()})
            if scoring and (not by_sample[-1][SCORE]["passed"] or scoring.is_decided(may_pass=len(rules) == 1)):
                break
        worst = {name: max((checks[name] for checks in by_sample), key=_badness) for name in self.rules if by_sample}
        if scoring and worst[SCORE]["passed"]:
            worst[SCORE] = scoring.check()
        report = {"samples": len(by_sample), "passed": all(each["passed"] for each in worst.values()), "outputs": worst}
        return {**report, "cautions": vacuous_text(self.vacuous)} if self.vacuous else report

    def judge(self, samples: Iterable[Sample], pool: Pool | None = None, scored: str = "") -> dict[str, Any]:
        """The report, or `AccuracyFailed` if an error is too big."""
        report = self.report(samples, pool, scored)
        if not report["passed"]:
            failure = AccuracyFailed(_failures_text(report["outputs"]))
            failure.accuracy = report
            raise failure
        return report


def share_of_threshold(report: dict[str, Any]) -> float:
    """The largest error as a share of its threshold. Below 1 passes, and a failure that has no size is infinite."""
    return max(map(_share, report["outputs"].values()), default=0.0)


def accuracy_text(report: dict[str, Any]) -> str:
    """A passed check: its score, and of the other rules the one that came nearest to its threshold."""
    checks = dict(report["outputs"])
    texts = [drop_text(checks.pop(SCORE))] if SCORE in checks else []
    cautions = f" (but {'; '.join(report['cautions'])})" if report.get("cautions") else ""
    if checks:
        name, worst = max(checks.items(), key=lambda item: item[1]["error"] / (item[1]["threshold"] or 1))
        made = report.get("checked", {}).get("range", 0)
        others = f" and {made:,} generated for other shapes" if made else ""
        texts.append(f"{_in_words(name, worst)}, at worst over {counted(report['samples'] - made, 'sample')}{others}")
    return "; ".join(texts) + cautions


def passes(rule: Rule, sample: Sample) -> bool:
    return _check(rule, sample)["passed"]


def _failures_text(checks: Mapping[str, dict[str, Any]]) -> str:
    failed = [_in_words(name, check) for name, check in checks.items() if not check["passed"]]
    return "; ".join(failed[:3]) + (f"; and {len(failed) - 3} more" if failed[3:] else "")


def _share(check: dict[str, Any]) -> float:
    error, threshold = check["error"], check["threshold"]
    return 0.0 if error == 0 else error / threshold if error is not None and threshold else math.inf


def _check(rule: Rule, sample: Sample) -> dict[str, Any]:
    described = rule.describe()
    check = {"metric": described["metric"], "threshold": described["threshold"]}
    try:
        if any(name not in sample.outputs for name in rule.outputs):
            raise Mismatch("cannot be found among the outputs")
        error, place, _ = rule.compare(sample)
        if not math.isfinite(error):
            raise Mismatch("did not pass")
    except Mismatch as mismatch:
        return {**check, "error": None, "passed": False, "problem": str(mismatch)}
    # As in trtexec, an error equal to the threshold fails. It is rounded because an exact one can give a value away.
    passed = error == 0 or error < check["threshold"]
    return {
        **check,
        "error": float(f"{error:.3g}"),
        "passed": passed,
        **({"part": place} if place and not passed else {}),
    }


def _badness(check: dict[str, Any]) -> tuple[bool, float]:
    return not check["passed"], math.inf if check["error"] is None else check["error"]


def _in_words(name: str, check: dict[str, Any]) -> str:
    if "drop" in check:
        return drop_text(check)
    is_of_one_output = name != SCORE and check["metric"] not in ("detections", "function")
    subject = f"output {name!r}" if is_of_one_output else f"the {check['metric']}"
    if "problem" in check:
        return f"{subject} {check['problem']}"
    text = "{} had an error of {error:g} against a threshold of {threshold:g} ({metric})".format(subject, **check)
    return f"{text} in the part {check['part']}" if "part" in check else text
