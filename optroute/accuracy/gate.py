"""The accuracy gate: every output of every sample against its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.comparison import Tensors as Tensors
from optroute.accuracy.metrics import difference
from optroute.errors import AccuracyFailed
from optroute.text import counted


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

    def describe(self) -> dict[str, Any]:
        return {"metric": self.metric, "threshold": self.threshold, **self.options}

    def compare(self, sample: Sample) -> Difference:
        actual, expected = sample.outputs[self.output], sample.reference[self.output]
        return difference(self.metric, actual, expected, sample.inputs, **self.options)


@dataclass(frozen=True)
class AccuracyGate:
    rules: Mapping[str, Rule]
    """By the output that each is for, or a name in brackets for one that takes several."""

    def report(self, samples: Iterable[Sample]) -> dict[str, Any]:
        """The worst error under each rule, whether or not it passes."""
        findings: dict[str, list[dict[str, Any]]] = {name: [] for name in self.rules}
        count = 0
        for sample in samples:
            for name, rule in self.rules.items():
                findings[name].append({**_finding(rule, sample), "sample": count})
            count += 1
        worst = {name: max(found, key=_badness) for name, found in findings.items() if found}
        return {"samples": count, "passed": all(finding["passed"] for finding in worst.values()), "outputs": worst}

    def judge(self, samples: Iterable[Sample]) -> dict[str, Any]:
        """The report, or `AccuracyFailed` if an error is too big."""
        report = self.report(samples)
        if failed := [_in_words(name, found) for name, found in report["outputs"].items() if not found["passed"]]:
            failure = AccuracyFailed("; ".join(failed[:3]) + (f"; and {len(failed) - 3} more" if failed[3:] else ""))
            failure.accuracy = report
            raise failure
        return report


def share_of_threshold(report: dict[str, Any]) -> float:
    """The largest error as a share of its threshold. Below 1 passes, and a failure that has no size is infinite."""
    return max(map(_share, report["outputs"].values()), default=0.0)


def accuracy_text(report: dict[str, Any]) -> str:
    """A passed check, by the rule that came nearest to its threshold."""
    name, worst = max(report["outputs"].items(), key=lambda item: item[1]["error"] / (item[1]["threshold"] or 1))
    return f"{_in_words(name, worst)}, at worst over {counted(report['samples'], 'sample')}"


def _share(finding: dict[str, Any]) -> float:
    error, threshold = finding["error"], finding["threshold"]
    return 0.0 if error == 0 else error / threshold if error is not None and threshold else math.inf


def _finding(rule: Rule, sample: Sample) -> dict[str, Any]:
    described = rule.describe()
    finding = {"metric": described["metric"], "threshold": described["threshold"]}
    try:
        if any(name not in sample.outputs for name in rule.outputs):
            raise Mismatch("cannot be found among the outputs")
        error, part = rule.compare(sample)
        if not math.isfinite(error):
            raise Mismatch("did not pass")
    except Mismatch as mismatch:
        return {**finding, "error": None, "passed": False, "problem": str(mismatch)}
    # As in trtexec, an error equal to the threshold fails. It is rounded because an exact one can give a value away.
    passed = error == 0 or error < finding["threshold"]
    return {**finding, "error": float(f"{error:.3g}"), "passed": passed, **({"part": part} if part and error else {})}


def _badness(finding: dict[str, Any]) -> tuple[bool, float]:
    return not finding["passed"], math.inf if finding["error"] is None else finding["error"]


def _in_words(name: str, finding: dict[str, Any]) -> str:
    subject = f"the {finding['metric']}" if finding["metric"] in ("detections", "function") else f"output {name!r}"
    if "problem" in finding:
        return f"{subject} {finding['problem']}"
    text = "{} had an error of {error:g} against a threshold of {threshold:g} ({metric})".format(subject, **finding)
    return f"{text} in the part {finding['part']}" if "part" in finding else text
