"""Setting up a model study."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import asdict, fields
from functools import cache, partial
from pathlib import Path

from optroute import families
from optroute.backends.choice import choose_backend, make_backend
from optroute.backends.loading import describe_if_it_loads, tell_of_operators
from optroute.errors import InputError
from optroute.evaluation.references import Checked, prepare_gate, provide_references
from optroute.families.setup import analysed
from optroute.files import digest, sha256, to_json
from optroute.record import AccuracyInfo, Context, Method, ModelInfo, ServedShape, TensorInfo, WorkloadInfo
from optroute.settings import Settings
from optroute.settings.model import ModelSettings
from optroute.study.events import Listener
from optroute.study.setup import Setup, describe
from optroute.workers.scratch import private_folder
from optroute.workers.steps import require_time
from optroute.workload.assemble import Sources, assemble
from optroute.workload.shapes.resolve import label
from optroute.workload.types import Model, Workload


def set_up_model(stack: ExitStack, settings: Settings, listener: Listener, runs: bool = True) -> Setup:
    """Without `runs`, input is checked and knobs are listed, and nothing is built."""
    scratch = stack.enter_context(private_folder())
    workload = prepare_workload(settings, scratch)
    for line in workload.summary:
        listener.note(line)
    for note in workload.notes:  # Early, since they may explain a refusal.
        listener.warn(note)
    gate = prepare_gate(settings, workload)
    choice = choose_backend(stack, settings, listener, runs)
    backend = make_backend(choice.backend, settings, workload, gate)
    devices = choice.devices
    tell_of_operators(workload.model, backend.name, listener, runs)
    if backend.timing != settings.timing_options():
        listener.note("The model branches on its data, so it is run without a CUDA graph.")
    for device in devices:  # One for the description and one for the default. They start during the references.
        device.keep_ready("build", backend.warm_up_for("build"), 1 + runs)
        device.keep_ready("measure", backend.warm_up_for("measure"), int(runs))
    described = cache(partial(describe, backend, devices, partial(describe_if_it_loads, backend)))
    try:
        checked = provide_references(settings, backend, lambda: described().space.default, devices[0], scratch, runs)
    except InputError:
        described()  # No reference helps a model that the backend cannot load, so that refusal goes first.
        raise
    description = described()
    notes = [*workload.notes, *description.warnings, *checked.notes]
    for note in notes[len(workload.notes) :]:
        listener.warn(note)
    context = Context(
        workload=_workload_info(checked.backend.workload, notes),
        accuracy=AccuracyInfo(**checked.section),
        method=Method(**asdict(backend.timing)),
    )
    backend = analysed(checked.backend, listener) if runs else checked.backend
    return Setup(backend, choice.devices, description, _identity(settings, checked), context)


def prepare_workload(settings: ModelSettings, scratch: Path) -> Workload:
    sources = Sources(**{field.name: getattr(settings, field.name) for field in fields(Sources)})
    return assemble(sources, scratch, partial(require_time, "reading the model and its samples"))


def _identity(settings: Settings, checked: Checked) -> dict[str, str]:
    """Files count by their content, so they may move. Stored studies have the keys of every backend's families."""
    workload, timing = checked.backend.workload, checked.backend.timing
    mix = "; ".join(f"{served.label} at {served.weight:.4g}" for served in workload.traffic)
    own = {type(family): family for family in checked.backend.families}
    every_family = (own.get(kind) or kind() for kind in families.registered())
    return {
        "model": workload.model.sha256,
        "samples": digest([file["sha256"] for file in workload.provenance["inputs"]]),
        "references": digest([file["sha256"] for file in workload.provenance["references"]]),
        "shapes": f"{mix}, within {label(workload.smallest)} to {label(workload.largest)}",
        **{name: value for family in every_family for name, value in family.identity().items()},
        "plugins": sha256(*settings.plugins) if settings.plugins else "",
        "tolerance": to_json(checked.section),
        "timing": to_json([timing.statistic, timing.copies, timing.cuda_graph]),
    }


def _workload_info(workload: Workload, notes: list[str]) -> WorkloadInfo:
    return WorkloadInfo(
        model=_model_info(workload.model),
        variants={name: _model_info(variant) for name, variant in workload.variants.items()},
        **workload.provenance,
        samples={role: sum(case.role == role for case in workload.cases) for role in ("search", "held-out", "range")},
        traffic=[ServedShape(label=s.label, shapes=s.shapes, weight=s.weight) for s in workload.traffic],
        range={"min": workload.smallest, "max": workload.largest},
        notes=notes,
    )


def _model_info(model: Model) -> ModelInfo:
    inputs, outputs = (
        {s.name: TensorInfo(type=s.dtype, dims=s.dims) for s in side} for side in (model.inputs, model.outputs)
    )
    users = model.original or model
    weights = [str(file) for file in users.weights]
    return ModelInfo(path=str(users.path), sha256=model.sha256, weights=weights, inputs=inputs, outputs=outputs)
