"""The accuracy gate from the settings, and the reference outputs that it compares with."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from optroute.accuracy.comparison import Mismatch, Sample
from optroute.accuracy.gate import AccuracyGate
from optroute.assembly.accuracy_rules import choose_rules, is_set_by_user
from optroute.assembly.setup import in_worker
from optroute.backends.model import ModelBackend
from optroute.errors import InputError
from optroute.settings import Settings, flag_of
from optroute.settings.accuracy import AccuracySettings
from optroute.space import Route
from optroute.text import counted
from optroute.workers.device import Device
from optroute.workers.local.device import LocalDevice
from optroute.workload import tensors
from optroute.workload.reference import References, write_references
from optroute.workload.types import Workload

_ENOUGH_SAMPLES = 4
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
        write = partial(backend.write_own_references, default(), scratch / "default")
        notes = in_worker(device, write, "running the default route for the reference outputs") if runs else []
        references = References("default", [_WEAKER["default"], *notes])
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
    workload = replace(workload, cases=tuple(case for case in workload.cases if case not in references.unusable))
    notes = list(dict.fromkeys([*_too_few_samples(workload), *references.notes]))
    return Checked(replace(backend, workload=workload), section, notes)


def _independent(workload: Workload, gate: AccuracyGate) -> References:
    """The references, and a trial of the rules on one of them, so that a rule that cannot work stops the study now."""
    references = write_references(workload, gate)
    case = next(case for case in workload.cases if case.reference.exists())
    reference, inputs = tensors.load(case.reference), tensors.load(case.inputs)
    for name, rule in gate.rules.items():
        if absent := [output for output in rule.outputs if output not in reference]:
            raise InputError(f"The references lack the output {absent[0]!r}. Every output counts, so add it.")
        try:
            error, threshold = rule.compare(Sample(reference, reference, inputs)).error, rule.describe()["threshold"]
            if not (error == 0 or error < threshold):
                raise Mismatch(f"gave an error of {error:.3g}, against a threshold of {threshold:g}")
        except Mismatch as mismatch:
            raise InputError(
                f"The reference does not pass its own check, so no route could: {name.strip('()')} {mismatch}. "
                "Correct the accuracy settings."
            ) from None
    return references


def _too_few_samples(workload: Workload) -> list[str]:
    roles = [case.role for case in workload.cases if case.role != "range"]
    if len(roles) >= _ENOUGH_SAMPLES or workload.provenance.get("synthetic"):
        return []
    held_out = "" if "held-out" in roles else ", and none is held out of the search"
    return [
        f"Too few samples: accuracy rests on {counted(len(roles), 'sample')}{held_out}. "
        f"Give at least {_ENOUGH_SAMPLES} with --inputs."
    ]
