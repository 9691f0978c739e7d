"""Running a loaded model on the samples, to judge its outputs or to keep them."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from optroute.accuracy.comparison import Sample, Tensors
from optroute.accuracy.gate import AccuracyGate, accuracy_text, share_of_threshold
from optroute.accuracy.metrics import non_finite
from optroute.accuracy.pool import Pool
from optroute.backends.family import KnobFamily
from optroute.backends.model import Runner
from optroute.errors import AccuracyFailed, Crashed
from optroute.evaluation.base import Check, Evaluation, Measurement, Request
from optroute.space import Route
from optroute.workers.device import Exclusive
from optroute.workload import tensors
from optroute.workload.privacy import keeping_values_out
from optroute.workload.reference import Unrepeatable, require_repeatable
from optroute.workload.rows import Run
from optroute.workload.samples.labels import load_labels
from optroute.workload.shapes.resolve import label
from optroute.workload.types import Case

Samples = Callable[[Sequence[Case]], Iterator[Sample]]


@dataclass(frozen=True)
class SampleCheck(Evaluation):
    """Compares the outputs for each sample with its reference."""

    cases: Sequence[Case]
    gate: AccuracyGate | None
    families: Sequence[KnobFamily] = ()

    def evaluate(self, runner: Runner, request: Request, exclusive: Exclusive) -> Measurement:
        margins = (family.margin(request.route) for family in self.families if request.check == "search")
        margin, started = min(filter(None, margins), default=None), time.monotonic()
        try:
            samples = partial(self.samples, runner, request.route)
            report = check_cases(runner.run, self.cases, self.gate, request.check, samples)
            if report and margin:
                _require_margin(report, margin)
        except AccuracyFailed as failure:
            if margin and failure.accuracy and math.isfinite(share_of_threshold(failure.accuracy)):
                return Measurement(near_miss=failure)
            raise
        return Measurement(accuracy=report, check_seconds=time.monotonic() - started)

    def samples(self, runner: Runner, route: Route, cases: Sequence[Case]) -> Iterator[Sample]:
        return (sample_of(runner.run, case) for case in cases)


def check_cases(
    run: Run, cases: Sequence[Case], gate: AccuracyGate | None, check: Check, samples: Samples | None = None
) -> dict[str, Any] | None:
    """The gate's report, or `AccuracyFailed`. A shape of the range that has no reference must at least run."""
    due = [case for case in cases if check in ("final", case.role)]
    scored = ("held-out" if check == "final" else "search") if gate and gate.goal and check != "none" else ""
    if gate and scored:
        due = _for_a_score(due, scored, has_other_rules=len(gate.rules) > 1)
    compared = [case for case in due if gate and case.has_reference]
    for case in due:
        if case.role == "range" and not (gate and case.has_reference):
            _outputs(run, case, cases)
    if gate is None or not compared:
        return None
    checked = dict(Counter(case.role for case in compared))
    try:
        pool = pool_of(gate, [case for case in cases if case.is_pooled])
        report = gate.judge(samples(compared) if samples else (sample_of(run, case) for case in compared), pool, scored)
    except AccuracyFailed as failure:
        assert failure.accuracy
        failure.accuracy["checked"] = checked
        number = next(each["sample"] for each in failure.accuracy["outputs"].values() if not each["passed"])
        if number is None:
            raise
        case = compared[number]
        unsteady = "" if _repeats(run, case, gate) else ". Its outputs differ from run to run"
        explained = AccuracyFailed(f"on {_name(case, cases)}, {failure}{unsteady}")
        explained.accuracy = failure.accuracy
        raise explained from None
    return {**report, "checked": checked}


def pool_of(gate: AccuracyGate, cases: Sequence[Case]) -> Pool:
    """Of all the samples, so that each gets one verdict whichever others are checked with it."""
    return gate.pool(tensors.load(case.reference) for case in cases if case.role != "range")


def sample_of(run: Run, case: Case) -> Sample:
    inputs, reference, labels = tensors.load(case.inputs), tensors.load(case.reference), load_labels([case])
    return Sample(run(inputs), reference, inputs, role=case.role, labels=labels, uncounted=case.uncounted)


def save_as_references(run: Run, cases: Sequence[Case], gate: AccuracyGate) -> list[str]:
    """Gives notes for the user."""
    notes = []
    for case in cases:
        inputs = tensors.load(case.inputs)
        outputs = _outputs(run, case, cases)
        if any(non_finite(output).any() for output in outputs.values()):
            raise Crashed(f"it gives NaN or infinity on {_name(case, cases)}")
        notes += require_repeatable(gate, Sample(run(inputs), outputs, inputs))
        tensors.save(case.reference, outputs)
    return notes


def _for_a_score(cases: Sequence[Case], role: str, has_other_rules: bool) -> list[Case]:
    """Copies prove nothing more, and a check that ends early must have seen rows from all over the set."""
    scored = {case.digest: case for case in sorted(cases, key=attrgetter("digest")) if case.role == role}
    unscored = (case for case in cases if case.role == "range" or (case.role != role and has_other_rules))
    return [*unscored, *scored.values()]


def _require_margin(report: dict[str, Any], margin: float) -> None:
    if share_of_threshold(report) > margin:
        failure = AccuracyFailed(
            f"over {margin:.0%} of the threshold, so the next sample could fail: {accuracy_text(report)}"
        )
        failure.accuracy = {**report, "passed": False}
        raise failure


def _outputs(run: Run, case: Case, cases: Sequence[Case]) -> Tensors:
    try:
        with keeping_values_out():
            return run(tensors.load(case.inputs))
    except Crashed as failure:
        raise type(failure)(f"on {_name(case, cases)}, {failure}") from None


def _repeats(run: Run, case: Case, gate: AccuracyGate) -> bool:
    inputs = tensors.load(case.inputs)
    try:
        require_repeatable(gate, Sample(run(inputs), run(inputs), inputs))
    except Unrepeatable:
        return False
    return True


def _name(case: Case, cases: Sequence[Case]) -> str:
    if case.role == "range":
        return f"a generated sample of shape {label(case.shapes)}"
    return f"{'held-out ' if case.role == 'held-out' else ''}sample {cases.index(case) + 1}"
