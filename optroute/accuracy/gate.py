"""The accuracy gate: every output of every sample against its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.comparison import Tensors as Tensors
from optroute.accuracy.metrics import DEFAULT_METRIC, METRICS, difference
from optroute.accuracy.pool import Pool
from optroute.accuracy.vacuous import vacuous_text
from optroute.errors import AccuracyFailed
from optroute.text import counted

Findings = dict[str, dict[str, Any]]


class Rule(Protocol):
    @property
    def outputs(self) -> list[str]: ...

    def describe(self) -> dict[str, Any]:
        """At least `metric` and `threshold`."""

    def compare(self, sample: Sample) -> Difference:
        """May raise `Mismatch`."""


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
    def sees_every_part(self) -> bool:
        return self.metric in (DEFAULT_METRIC, "exact", "set")

    def describe(self) -> dict[str, Any]:
        return {"metric": self.metric, "threshold": self.threshold, **self.options}

    def compare(self, sample: Sample) -> Difference:
        return difference(self.metric, self.output, sample, **self.options)


@dataclass(frozen=True)
class AccuracyGate:
    rules: Mapping[str, Rule]
    """By the output that each is for, or a name in brackets for one that takes several."""
    vacuous: Mapping[str, str] = field(default_factory=dict)
    """Why an output's reference proves nothing, for those that do not."""

    def pool(self, references: Iterable[Tensors]) -> Pool:
        tolerances = (rule for rule in self.rules.values() if isinstance(rule, Tolerance))
        return Pool({rule.output for rule in tolerances if METRICS[rule.metric].by_parts}, references)

    def report(self, samples: Iterable[Sample], pool: Pool | None = None) -> dict[str, Any]:
        """The worst error under each rule, whether or not it passes. Without a `pool`, the samples make their own."""
        if pool is None:
            samples = list(samples)
            pool = self.pool(sample.reference for sample in samples)
        findings = [_findings(self.rules, pool.with_peers(sample), number) for number, sample in enumerate(samples)]
        worst, cautions = _worst(findings), vacuous_text(self.vacuous)
        passed = all(finding["passed"] for finding in worst.values())
        return {"samples": len(findings), "passed": passed, "outputs": worst} | (
            {"cautions": cautions} if cautions else {}
        )

    def judge(self, samples: Iterable[Sample], pool: Pool | None = None) -> dict[str, Any]:
        """The report, or `AccuracyFailed` if an error is too big."""
        report = self.report(samples, pool)
        if not report["passed"]:
            failure = AccuracyFailed(_failures_text(report["outputs"]))
            failure.accuracy = report
            raise failure
        return report


def share_of_threshold(report: dict[str, Any]) -> float:
    """The largest error as a share of its threshold. Below 1 passes, and a failure that has no size is infinite."""
    return max(map(_share, report["outputs"].values()), default=0.0)


def accuracy_text(report: dict[str, Any]) -> str:
    """A passed check, by the rule that came nearest to its threshold."""
    name, worst = max(report["outputs"].items(), key=lambda item: item[1]["error"] / (item[1]["threshold"] or 1))
    cautions = f" (but {'; '.join(report['cautions'])})" if report.get("cautions") else ""
    made = report.get("checked", {}).get("range", 0)
    others = f" and {made:,} generated for other shapes" if made else ""
    return f"{_in_words(name, worst)}, at worst over {counted(report['samples'] - made, 'sample')}{others}{cautions}"


def passes(rule: Rule, sample: Sample) -> bool:
    return _finding(rule, sample)["passed"]


def _findings(rules: Mapping[str, Rule], sample: Sample, number: int) -> Findings:
    return {name: {**_finding(rule, sample), "sample": number} for name, rule in rules.items()}


def _worst(by_sample: list[Findings]) -> Findings:
    names = by_sample[0] if by_sample else ()
    return {name: max((findings[name] for findings in by_sample), key=_badness) for name in names}


def _failures_text(findings: Findings) -> str:
    failed = [_in_words(name, finding) for name, finding in findings.items() if not finding["passed"]]
    return "; ".join(failed[:3]) + (f"; and {len(failed) - 3} more" if failed[3:] else "")


def _share(finding: dict[str, Any]) -> float:
    error, threshold = finding["error"], finding["threshold"]
    return 0.0 if error == 0 else error / threshold if error is not None and threshold else math.inf


def _finding(rule: Rule, sample: Sample) -> dict[str, Any]:
    described = rule.describe()
    finding = {"metric": described["metric"], "threshold": described["threshold"]}
    try:
        if any(name not in sample.outputs for name in rule.outputs):
            raise Mismatch("cannot be found among the outputs")
        error, part, _ = rule.compare(sample)
        if not math.isfinite(error):
            raise Mismatch("did not pass")
    except Mismatch as mismatch:
        return {**finding, "error": None, "passed": False, "problem": str(mismatch)}
    # As in trtexec, an error equal to the threshold fails. It is rounded because an exact one can give a value away.
    passed = error == 0 or error < finding["threshold"]
    return {
        **finding,
        "error": float(f"{error:.3g}"),
        "passed": passed,
        **({"part": part} if part and not passed else {}),
    }


def _badness(finding: dict[str, Any]) -> tuple[bool, float]:
    return not finding["passed"], math.inf if finding["error"] is None else finding["error"]


def _in_words(name: str, finding: dict[str, Any]) -> str:
    subject = f"the {finding['metric']}" if finding["metric"] in ("detections", "function") else f"output {name!r}"
    if "problem" in finding:
        return f"{subject} {finding['problem']}"
    text = "{} had an error of {error:g} against a threshold of {threshold:g} ({metric})".format(subject, **finding)
    return f"{text} in the part {finding['part']}" if "part" in finding else text
