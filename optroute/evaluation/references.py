"""Making the reference outputs, and finding out before the search what they can and cannot prove."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from pathlib import Path

from optroute.accuracy.blind_spots import blind_spot, missing_mask
from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.detections import Detections
from optroute.accuracy.gate import AccuracyGate, Tolerance, passes
from optroute.accuracy.vacuous import NOT_FINITE, find_vacuous, vacuous_text
from optroute.backends.model import ModelBackend
from optroute.errors import InputError, RouteFailed
from optroute.evaluation.goal import settled
from optroute.evaluation.samples import pool_of, save_as_references
from optroute.space import Route
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.reference import References, write_references
from optroute.workload.types import Case, Workload

_ENOUGH_SAMPLES = 4
_PROBED_SAMPLES = 8
UNCHECKED = "Accuracy is not checked, so the result may give wrong outputs."
OF_THE_DEFAULT = References(
    "default", ["Outputs are compared with the default route's, so an error that it shares goes unseen."]
)


def from_onnxruntime(workload: Workload, gate: AccuracyGate) -> References:
    """Write the references that the user did not give. This runs in a worker."""
    return _examined(write_references(workload, gate), workload, gate)


def from_route(backend: ModelBackend, gate: AccuracyGate, route: Route, folder: Path) -> References:
    """Make the default route's outputs the reference of every case. This runs in a worker."""
    folder.mkdir()
    artifact = folder / str(backend.artifact_name)
    try:
        with backend.open(route, artifact, backend.build(route, artifact).details) as runner:
            notes = save_as_references(runner.run, backend.workload.cases, gate)
    except RouteFailed as failure:
        raise InputError(f"The default route cannot be the reference: {failure}. Give --references.") from None
    return _examined(replace(OF_THE_DEFAULT, notes=[*OF_THE_DEFAULT.notes, *notes]), backend.workload, gate)


def _examined(references: References, workload: Workload, gate: AccuracyGate) -> References:
    """With what the user should know of them before the search. A rule that cannot work stops the study now."""
    cases = sorted((case for case in workload.cases if case.role != "range"), key=attrgetter("digest"))
    _require_passable(gate, _against_itself(cases[0]))
    if gate.goal:
        gate, summary, warnings = settled(gate, gate.goal, workload)
        references = replace(references, notes=[*references.notes, *warnings], summary=[summary])
    pool = pool_of(gate, cases)

    def samples(most: int | None = None) -> Iterator[Sample]:
        return (pool.with_peers(_against_itself(case)) for case in cases[:most])

    vacuous = find_vacuous(tensors.load(case.reference) for case in cases)
    if broken := next((name for name, why in vacuous.items() if NOT_FINITE in why), None):
        raise InputError(
            f"The reference of output {broken!r} {vacuous[broken]}, so a broken result would pass. Give --inputs for "
            "which the model's outputs are finite, or correct the model or the references."
        )
    notes = list(references.notes)
    for rule in gate.rules.values():
        if isinstance(rule, Detections) and not any(rule.finds_any(tensors.load(case.reference)) for case in cases):
            vacuous = {name: why for name, why in vacuous.items() if name not in rule.outputs}
            vacuous[rule.boxes] = "is empty of confident detections for every sample"
        elif isinstance(rule, Tolerance) and not rule.sees_small_values:
            for probe in (missing_mask, blind_spot):
                notes += islice(filter(None, (probe(rule, sample) for sample in samples(_PROBED_SAMPLES))), 1)
        if isinstance(rule, Tolerance) and rule.output not in vacuous and cases[1:] and _is_one_answer(rule, samples()):
            vacuous[rule.output] = "is the same for every sample, to within the threshold"
    if vacuous:
        notes.append(f"Too little evidence: {'; '.join(vacuous_text(vacuous))}. Give --inputs on which it varies.")
    unpooled = frozenset(case.reference for at, case in enumerate(cases) if at not in pool.sources)
    return replace(references, notes=notes, gate=replace(gate, vacuous=vacuous), unpooled=unpooled)


def _is_one_answer(rule: Tolerance, samples: Iterator[Sample]) -> bool:
    """Whether a model that ignores its inputs, and always gives the first reference, would pass."""
    first = next(samples).reference
    return all(passes(rule, sample._replace(outputs=first)) for sample in samples)


def _against_itself(case: Case) -> Sample:
    reference = tensors.load(case.reference)
    return Sample(reference, reference, tensors.load(case.inputs))


def _require_passable(gate: AccuracyGate, sample: Sample) -> None:
    for name, rule in gate.rules.items():
        if absent := [output for output in rule.outputs if output not in sample.reference]:
            raise InputError(f"The references lack the output {absent[0]!r}. Every output counts, so add it.")
        try:
            error, threshold = rule.compare(sample).error, rule.describe()["threshold"]
            if not (error == 0 or error < threshold):
                raise Mismatch(f"gave an error of {error:.3g}, against a threshold of {threshold:g}")
        except Mismatch as mismatch:
            raise InputError(
                f"The reference does not pass its own check, so no route could: {name.strip('()')} {mismatch}. "
                "Correct the accuracy settings."
            ) from None


def too_few_samples(workload: Workload) -> list[str]:
    roles = [case.role for case in workload.distinct("search", "held-out")]
    if len(roles) >= _ENOUGH_SAMPLES or workload.provenance.get("synthetic"):
        return []
    held_out = "" if "held-out" in roles else ", and none is held out of the search"
    return [
        f"Too few samples: accuracy rests on {counted(len(roles), 'distinct sample')}{held_out}. "
        f"Give at least {_ENOUGH_SAMPLES} with --inputs."
    ]
