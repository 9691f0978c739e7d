"""The accuracy gate from the settings, and the reference outputs that it compares with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

from optroute.accuracy.blind_spots import blind_spot, missing_mask
from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.detections import Detections
from optroute.accuracy.gate import AccuracyGate, Tolerance, passes
from optroute.accuracy.vacuous import NOT_FINITE, find_vacuous, vacuous_text
from optroute.backends.model import ModelBackend
from optroute.errors import InputError
from optroute.evaluation.samples import pool_of
from optroute.settings import Settings, flag_of
from optroute.settings.accuracy import AccuracySettings
from optroute.settings.accuracy_rules import choose_rules, is_set_by_user
from optroute.space import Route
from optroute.text import counted
from optroute.workers.device import Device
from optroute.workers.local.device import LocalDevice
from optroute.workers.steps import in_worker
from optroute.workload import tensors
from optroute.workload.reference import References, write_references
from optroute.workload.types import Case, Workload

_ENOUGH_SAMPLES = 4
_PROBED_SAMPLES = 8
_WEAKER = {
    "default": "Outputs are compared with the default route's, so an error that it shares goes unseen.",
    "none": "Accuracy is not checked, so the result may give wrong outputs.",
}


@dataclass(frozen=True)
class Checked:
    backend: ModelBackend
    """Less the cases that cannot be run."""
    section: dict[str, Any]
    """The record's `accuracy`."""
    notes: list[str]


def prepare_gate(settings: Settings, workload: Workload) -> AccuracyGate | None:
    """None where the user has turned the check off."""
    if settings.references and settings.check_against != "onnxruntime":
        raise InputError(f"--references and --check-against {settings.check_against} contradict. Give one of them.")
    if settings.check_against != "nothing":
        return AccuracyGate(choose_rules(settings, workload.model.outputs))
    if idle := [name for name in settings.given([AccuracySettings]) if name != "check_against"]:
        raise InputError(f"{flag_of(idle[0])} has no effect with --check-against nothing. Give one of them.")
    return None


def provide_references(
    settings: Settings, backend: ModelBackend, default: Callable[[], Route], device: Device, scratch: Path, runs: bool
) -> Checked:
    """Write every case's reference. Without `runs`, the default route is not built for it."""
    gate, workload = backend.gate, backend.workload
    if gate is None:
        return Checked(backend, {"reference": "none", "set_by_user": False, "rules": {}}, [_WEAKER["none"]])
    if settings.check_against == "default":
        write = partial(_of_the_default, backend, gate, default(), scratch / "default")
        doing = "running the default route for the reference outputs"
        references = in_worker(device, write, doing) if runs else References("default", [_WEAKER["default"]])
    else:
        with closing(LocalDevice()) as host:
            references = in_worker(host, partial(_independent, workload, gate), "computing the reference outputs")
    rules = {
        name: {**rule.describe(), "set_by_user": is_set_by_user(settings, name, rule)}
        for name, rule in gate.rules.items()
    }
    section = {
        "reference": "user" if settings.references else references.source,
        "set_by_user": any(rule["set_by_user"] for rule in rules.values()),
        "rules": rules,
    }
    workload = references.applied_to(workload)
    notes = list(dict.fromkeys([*_too_few_samples(workload), *references.notes]))
    return Checked(replace(backend, workload=workload, gate=replace(gate, vacuous=references.vacuous)), section, notes)


def _independent(workload: Workload, gate: AccuracyGate) -> References:
    return _examined(write_references(workload, gate), workload, gate)


def _of_the_default(backend: ModelBackend, gate: AccuracyGate, default: Route, folder: Path) -> References:
    notes = backend.write_own_references(default, folder)
    return _examined(References("default", [_WEAKER["default"], *notes]), backend.workload, gate)


def _examined(references: References, workload: Workload, gate: AccuracyGate) -> References:
    """With what the user should know of them before the search. A rule that cannot work stops the study now."""
    cases = sorted((case for case in workload.cases if case.role != "range"), key=attrgetter("digest"))
    pool = pool_of(gate, cases)

    def samples(most: int | None = None) -> Iterator[Sample]:
        return (pool.with_peers(_against_itself(case)) for case in cases[:most])

    _require_passable(gate, next(samples()))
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
        elif isinstance(rule, Tolerance) and not rule.sees_every_part:
            for probe in (missing_mask, blind_spot):
                notes += islice(filter(None, (probe(rule, sample) for sample in samples(_PROBED_SAMPLES))), 1)
        if isinstance(rule, Tolerance) and rule.output not in vacuous and cases[1:] and _is_one_answer(rule, samples()):
            vacuous[rule.output] = "is the same for every sample, to within the threshold"
    if vacuous:
        notes.append(f"Too little evidence: {'; '.join(vacuous_text(vacuous))}. Give --inputs on which it varies.")
    unpooled = frozenset(case.reference for at, case in enumerate(cases) if at not in pool.sources)
    return replace(references, notes=notes, vacuous=vacuous, unpooled=unpooled)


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


def _too_few_samples(workload: Workload) -> list[str]:
    roles = [case.role for case in workload.distinct("search", "held-out")]
    if len(roles) >= _ENOUGH_SAMPLES or workload.provenance.get("synthetic"):
        return []
    held_out = "" if "held-out" in roles else ", and none is held out of the search"
    return [
        f"Too few samples: accuracy rests on {counted(len(roles), 'distinct sample')}{held_out}. "
        f"Give at least {_ENOUGH_SAMPLES} with --inputs."
    ]
