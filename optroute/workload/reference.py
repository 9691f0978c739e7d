"""Reference outputs from ONNX Runtime with its optimisations off. This runs in a worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Sample
from optroute.accuracy.gate import AccuracyGate
from optroute.errors import AccuracyFailed, InputError
from optroute.progress import tell_progress
from optroute.workload import ort_session, tensors
from optroute.workload.privacy import without_values
from optroute.workload.shapes.resolve import label
from optroute.workload.types import Case, Model, Workload

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_CURE = (
    "Give the right outputs with --inputs and --references. Or accept a weaker check, which the record will show: "
    "--check-against default compares with the default route's outputs, and --check-against nothing skips the check."
)


@dataclass
class References:
    source: str = "onnxruntime"
    notes: list[str] = field(default_factory=list)
    unusable: list[Case] = field(default_factory=list)
    """Generated cases inside the range that the model itself cannot run."""
    lacking: list[Case] = field(default_factory=list)
    """Generated cases that the model may well run, but that have no reference."""
    gate: AccuracyGate | None = None
    """The gate with what the references have shown, such as the outputs that prove nothing."""
    summary: list[str] = field(default_factory=list)
    unpooled: frozenset[Path] = frozenset()
    """The references that the check of no other sample needs."""

    def applied_to(self, workload: Workload) -> Workload:
        usable = (case for case in workload.cases if case not in self.unusable)
        cases = (
            replace(case, has_reference=case not in self.lacking, is_pooled=case.reference not in self.unpooled)
            for case in usable
        )
        return replace(workload, cases=tuple(cases))


def write_references(workload: Workload, gate: AccuracyGate | None = None) -> References:
    """Write the references that the user did not give. Only a `range` case may be left without."""
    are_given = bool(workload.provenance.get("references"))
    missing = [case for case in workload.cases if case.role == "range" or not are_given]
    written = References()
    if not missing:
        return written
    try:
        session = _Session(workload.model, missing[0].reference.parent)
        if are_given:  # Unless it runs a real sample, its refusal of a generated one says nothing of the shape.
            session.run(workload.cases[0])
    except _Refused as refusal:
        if not are_given:
            raise InputError(
                f"There are no reference outputs to check against, since ONNX Runtime cannot load the model. "
                f"{refusal}\n{_CURE}"
            ) from None
        note = (
            "ONNX Runtime cannot run the model, so shapes without a sample are run but not compared. "
            "To check them, add samples and references of those shapes."
        )
        return References(notes=[note], lacking=missing)
    if workload.model.bfloat16:
        written.source = "onnxruntime-fp32"
    may_vary = any(word in operator for operator in workload.model.operators for word in _RANDOM)
    for done, case in enumerate(missing):
        tell_progress(done / len(missing))
        try:
            outputs = session.run(case)
            if gate and (may_vary or case is missing[0]):
                written.notes += require_repeatable(gate, Sample(session.run(case), outputs, tensors.load(case.inputs)))
        except Unrepeatable as refusal:
            if case.role != "range":
                raise
            written.notes.append(f"The shape {label(case.shapes)} is run but not compared. {refusal}")
            written.lacking.append(case)
        except _Refused as refusal:
            _require_dispensable(case, workload, refusal)
            written.notes.append(
                f"The shape {label(case.shapes)} is left out of the checks, having no reference. {refusal}"
            )
            written.unusable.append(case)
        else:
            tensors.save(case.reference, outputs)
    return written


def _require_dispensable(case: Case, workload: Workload, refusal: _Refused) -> None:
    """Only a shape inside the range may be one that the model cannot run, as an odd size may be."""
    if case.role != "range":
        raise _no_reference(refusal, f"sample {workload.cases.index(case) + 1}") from None
    if case.inputs in {served.inputs for served in workload.traffic}:
        raise _no_reference(refusal, f"the served shape {label(case.shapes)}") from None
    for end, shapes, flag in ("lower", workload.smallest, "--min-shapes"), ("upper", workload.largest, "--max-shapes"):
        if case.shapes == shapes:
            raise InputError(
                f"The model cannot run the shape {label(shapes)}, which is the {end} end of the range. {refusal}\n"
                f"Give {flag} a shape that it can run. If it can run this one, add a sample of it to --inputs."
            ) from None


class Unrepeatable(InputError):
    """The model gives different outputs for one input."""


def require_repeatable(gate: AccuracyGate, runs: Sample) -> list[str]:
    """Two runs on one sample must pass as each other's reference. Gives a note if they differ at all."""
    first, second = runs.reference, runs.outputs
    differing = [name for name in first if _bytes(first[name]) != _bytes(second[name])]
    if not differing:
        return []
    try:
        gate.judge([runs])
    except AccuracyFailed as failure:
        raise Unrepeatable(
            f"The reference differs from run to run on the same input ({failure}), so no route could pass. The model "
            "draws random numbers: give --inputs that turn its noise off, or export it without. "
            "--check-against nothing skips the check."
        ) from None
    return [f"The reference of output {differing[0]!r} differs from run to run, though within the threshold."]


def _bytes(tensor: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return tensor.shape, tensor.tobytes()


def _no_reference(refusal: _Refused, what: str) -> InputError:
    return InputError(
        f"There are no reference outputs to check against, since ONNX Runtime cannot run the model on {what}. "
        f"{refusal}\n"
        f"Check the sample and its shapes. If they are right: {_CURE}"
    )


class _Refused(Exception):
    """What ONNX Runtime said. Its own exceptions share no base."""


class _Session:
    def __init__(self, model: Model, scratch: Path) -> None:
        import onnxruntime

        from optroute.workload.model.to_fp32 import float32_copy  # Workers that only time can do without onnx.

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # Its log quotes the values that it refuses.
        path = float32_copy(model.path, scratch) if model.bfloat16 else model.path
        self._names = [spec.name for spec in model.outputs]
        try:
            self._session: Any = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except MemoryError:
            raise
        except Exception as error:
            plugins = ", ".join(sorted(model.foreign_operators))
            raise _Refused(
                f"It has plugin operators: {plugins}." if plugins else ort_session.reason_in(error)
            ) from error

    def run(self, case: Case) -> dict[str, np.ndarray]:
        feed = {
            name: tensor.astype(np.float32) if tensor.dtype.name == "bfloat16" else tensor
            for name, tensor in tensors.load(case.inputs).items()
        }
        try:
            return ort_session.run(self._session, self._names, feed)
        except MemoryError:
            raise
        except Exception as error:
            raise _Refused(ort_session.reason_in(without_values(error))) from None
