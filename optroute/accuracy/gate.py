"""The accuracy gate: every output of every sample against its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from optroute.accuracy.metrics import Mismatch, error_of
from optroute.errors import AccuracyFailed
from optroute.text import counted

Tensors = Mapping[str, np.ndarray]


class Rule(Protocol):
    @property
    def outputs(self) -> list[str]: ...

    def describe(self) -> dict[str, Any]:
        """At least `metric` and `threshold`."""

    def error(self, outputs: Tensors, reference: Tensors) -> float:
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

    def error(self, outputs: Tensors, reference: Tensors) -> float:
        return error_of(self.metric, outputs[self.output], reference[self.output], **self.options)


@dataclass(frozen=True)
class AccuracyGate:
    rules: Mapping[str, Rule]
    """By the output that each is for, or a name in brackets for one that takes several."""

    def judge(self, pairs: Iterable[tuple[Tensors, Tensors]]) -> dict[str, Any]:
        """The worst error under each rule over (outputs, reference) pairs, or `AccuracyFailed` if one is too big."""
        findings: dict[str, list[dict[str, Any]]] = {name: [] for name in self.rules}
        samples = 0
        for outputs, reference in pairs:
            for name, rule in self.rules.items():
                findings[name].append({**_finding(rule, outputs, reference), "sample": samples})
            samples += 1
        worst = {name: max(found, key=_badness) for name, found in findings.items() if found}
        failed = [_in_words(name, finding) for name, finding in worst.items() if not finding["passed"]]
        report = {"samples": samples, "passed": not failed, "outputs": worst}
        if failed:
            failure = AccuracyFailed("; ".join(failed[:3]) + (f"; and {len(failed) - 3} more" if failed[3:] else ""))
            failure.accuracy = report
            raise failure
        return report


def accuracy_text(report: dict[str, Any]) -> str:
    """A passed check, by the rule that came nearest to its threshold."""
    name, worst = max(report["outputs"].items(), key=lambda item: item[1]["error"] / (item[1]["threshold"] or 1))
    return f"{_in_words(name, worst)}, at worst over {counted(report['samples'], 'sample')}"


def _finding(rule: Rule, outputs: Tensors, reference: Tensors) -> dict[str, Any]:
    described = rule.describe()
    finding = {"metric": described["metric"], "threshold": described["threshold"]}
    try:
        if any(name not in outputs for name in rule.outputs):
            raise Mismatch("cannot be found among the outputs")
        if not math.isfinite(error := rule.error(outputs, reference)):
            raise Mismatch("did not pass")
    except Mismatch as mismatch:
        return {**finding, "error": None, "passed": False, "problem": str(mismatch)}
    # As in trtexec, an error equal to the threshold fails. It is rounded because an exact one can give a value away.
    passed = error == 0 or error < finding["threshold"]
    return {**finding, "error": float(f"{error:.3g}"), "passed": passed}


def _badness(finding: dict[str, Any]) -> tuple[bool, float]:
    return not finding["passed"], math.inf if finding["error"] is None else finding["error"]


def _in_words(name: str, finding: dict[str, Any]) -> str:
    subject = f"the {finding['metric']}" if finding["metric"] in ("detections", "function") else f"output {name!r}"
    if "problem" in finding:
        return f"{subject} {finding['problem']}"
    return "{} had an error of {error:g} against a threshold of {threshold:g} ({metric})".format(subject, **finding)
