"""Setting up a model study: this is where its settings are resolved, and each part gets the values that it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from optroute.accuracy.gate import AccuracyGate
from optroute.backends.choice import Choice, choose_backend
from optroute.backends.loading import describe_if_it_loads, lacking_in_tensorrt, quantised_already
from optroute.backends.model import ModelBackend
from optroute.backends.selection import Selection, values_in
from optroute.errors import InputError
from optroute.evaluation import references
from optroute.evaluation.base import Evaluation
from optroute.evaluation.batched_samples import CheckUnderLoad
from optroute.evaluation.batching import require_batching
from optroute.evaluation.footprint import Footprint
from optroute.evaluation.goal import split_for
from optroute.evaluation.load import TimingUnderLoad
from optroute.evaluation.profile import LayerProfiling
from optroute.evaluation.samples import SampleCheck
from optroute.evaluation.timing import TimingAlone
from optroute.families.setup import analysed, analysis_of, families_for, identity_of
from optroute.files import digest, sha256, to_json
from optroute.measure.timing import TimingOptions
from optroute.record import AccuracyInfo, Context, Method, ModelInfo, ServedShape, TensorInfo, WorkloadInfo
from optroute.settings import Settings
from optroute.settings.accuracy_rules import accuracy_section, prepare_gate
from optroute.space import Route
from optroute.study.events import Listener
from optroute.study.setup import Setup, describe
from optroute.study.tuning_cache import cached_routes
from optroute.workers.device import Device
from optroute.workers.scratch import private_folder
from optroute.workers.steps import in_this_process, in_worker, on_this_host, require_time
from optroute.workload.assemble import assemble
from optroute.workload.batches import in_single_rows
from optroute.workload.samples.labels import hash_of_labels
from optroute.workload.shapes.resolve import label
from optroute.workload.types import Model, Workload

_ANALYSIS_SHARE, _MOST_ANALYSIS_SECONDS = 0.2, 300.0


class Checked(NamedTuple):
    """What the accuracy check has to work with, once the references are written."""

    workload: Workload
    gate: AccuracyGate | None
    section: dict[str, Any]
    notes: list[str]
    summary: Sequence[str] = ()


def set_up_model(
    stack: ExitStack, settings: Settings, listener: Listener, runs: bool, analysis: Mapping[str, Any]
) -> Setup:
    """Without `runs`, input is checked and knobs are listed, and nothing is built. `analysis` is an earlier run's."""
    scratch = stack.enter_context(private_folder())
    workload = prepare_workload(settings, scratch)
    for line in workload.summary:
        listener.note(line)
    gate = prepare_gate(settings, workload)
    workload = split_for(gate.goal, workload) if gate and gate.goal else workload
    for note in workload.notes:  # Early, since they may explain a refusal.
        listener.warn(note)
    choice = announced_choice(stack, settings, listener, runs)
    backend, devices = make_backend(choice.backend, settings, workload), choice.devices
    _tell_of_the_model(backend, settings, listener, runs)
    for device in devices:  # One for the description and one for the default. They start during the references.
        device.keep_ready("build", backend.warm_up_for("build"), 1 + runs)
        device.keep_ready("measure", backend.warm_up_for("measure"), int(runs))
    described = cache(partial(describe, backend, devices, partial(describe_if_it_loads, backend)))
    try:
        checked = provide_references(
            settings, backend, gate, lambda: described().space.default, devices[0], scratch, runs
        )
    except InputError:
        described()  # No reference helps a model that the backend cannot load, so that refusal goes first.
        raise
    workload, gate, accuracy, notes, summary = checked
    for line in summary:
        listener.note(line)
    for note in (notes := [*described().warnings, *notes]):
        listener.warn(note)
    families, seconds = backend.families, min(_ANALYSIS_SHARE * settings.wall_seconds(), _MOST_ANALYSIS_SECONDS)
    if runs and gate:
        families = tuple(analysed(families, workload, gate, seconds, analysis, listener.note))
    backend = replace(backend, workload=workload, families=families)
    timing = replace(settings.timing_options(), cuda_graph=backend.cuda_graph)
    context = Context(
        workload=_workload_info(workload, [*workload.notes, *notes]),
        accuracy=AccuracyInfo(**accuracy),
        method=Method(**asdict(timing)),
    )
    identity, evaluations = _identity(backend, accuracy, timing), evaluations_of(backend, gate, timing)
    return Setup(
        backend, devices, described(), identity, context, evaluations, LayerProfiling(workload), analysis_of(families)
    )


def evaluations_of(backend: ModelBackend, gate: AccuracyGate | None, timing: TimingOptions) -> list[Evaluation]:
    """What is done with each artifact of a model study, in this order."""
    workload = backend.workload
    checked, traffic = (workload.cases, gate, backend.families), workload.traffic
    if timing.under_load:
        return [Footprint(workload), CheckUnderLoad(*checked, traffic), TimingUnderLoad(traffic, timing)]
    return [Footprint(workload), SampleCheck(*checked), TimingAlone(traffic, timing)]


def prepare_workload(settings: Settings, scratch: Path) -> Workload:
    doing = "reading the model and its samples"
    in_time = partial(require_time, doing)
    workload = in_this_process(partial(assemble, settings.sources(), scratch, in_time, on_this_host), doing)
    if not settings.batches:
        return workload
    on_this_host(partial(require_batching, workload, scratch), "finding out whether rows can be joined")
    return in_single_rows(workload)


def announced_choice(stack: ExitStack, settings: Settings, listener: Listener, runs: bool = True) -> Choice:
    choice = choose_backend(stack, settings.backend, settings.place(), runs)
    (listener.warn if choice.leaves_gpu_unused else listener.note)(str(choice))
    return choice


def make_backend(kind: type[ModelBackend], settings: Settings, workload: Workload) -> ModelBackend:
    settings.require_backend(kind.name, kind.title)
    families = families_for(kind.name, workload, vars(settings))
    cuda_graph = settings.cuda_graph and kind.may_capture(workload)
    return kind(workload, families, selection_of(settings), cuda_graph, tuple(settings.plugins))


def selection_of(settings: Settings) -> Selection:
    named, cached = values_in([settings.pin, *settings.first]), values_in(cached_routes(settings.from_))
    checks_accuracy = settings.check_against != "nothing"
    return Selection(tuple(settings.include), named, frozenset(settings.pin), cached, checks_accuracy)


def provide_references(
    settings: Settings,
    backend: ModelBackend,
    gate: AccuracyGate | None,
    default: Callable[[], Route],
    device: Device,
    scratch: Path,
    runs: bool = True,
) -> Checked:
    """Write every case's reference. Without `runs`, the default route is not built for it."""
    workload = backend.workload
    if gate is None:
        return Checked(workload, None, accuracy_section(settings, None, "none"), [references.UNCHECKED])
    if settings.check_against != "default":
        written = on_this_host(partial(references.from_onnxruntime, workload, gate), "computing the reference outputs")
    elif runs:
        write = partial(references.from_route, backend, gate, default(), scratch / "default")
        written = in_worker(device, write, "running the default route for the reference outputs")
    else:
        written = references.OF_THE_DEFAULT
    workload, gate = written.applied_to(workload), written.gate or gate
    notes = list(dict.fromkeys([*references.too_few_samples(workload), *written.notes]))
    return Checked(workload, gate, accuracy_section(settings, gate, written.source), notes, written.summary)


def _tell_of_the_model(backend: ModelBackend, settings: Settings, listener: Listener, runs: bool) -> None:
    if note := quantised_already(backend.workload.model):
        listener.note(note)
    # A dry run without a GPU is often the rehearsal for a study with one.
    if backend.name != "tensorrt" and not runs and (warning := lacking_in_tensorrt(backend.workload.model)):
        listener.warn(warning)
    if backend.cuda_graph != settings.cuda_graph:
        listener.note("The model branches on its data, so it is run without a CUDA graph.")


def _identity(backend: ModelBackend, accuracy: dict[str, Any], timing: TimingOptions) -> dict[str, str]:
    """Files count by their content, so they may move."""
    workload = backend.workload
    mix = "; ".join(f"{served.label} at {served.weight:.4g}" for served in workload.traffic)
    return {
        "model": workload.model.sha256,
        "samples": digest([file["sha256"] for file in workload.provenance["inputs"]]),
        "references": digest([file["sha256"] for file in workload.provenance["references"]]),
        "labels": hash_of_labels(workload.cases),
        "shapes": f"{mix}, within {label(workload.smallest)} to {label(workload.largest)}",
        **identity_of(backend.families),
        "plugins": sha256(*backend.plugins) if backend.plugins else "",
        "tolerance": to_json(accuracy),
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
