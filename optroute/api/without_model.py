"""Setting up to run a delivered file whose original model is not at hand."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from optroute.api.model_setup import announced_choice, evaluations_of
from optroute.backends.selection import Selection
from optroute.record import Record, WorkloadInfo
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.study.setup import Setup, describe
from optroute.workers.scratch import private_folder
from optroute.workload import tensors
from optroute.workload.samples.synthetic import generate_sample
from optroute.workload.types import Model, Served, TensorSpec, Workload


def set_up_without_model(stack: ExitStack, settings: Settings, record: Record, listener: Listener) -> Setup:
    """The backend times the record's traffic on synthetic inputs. It can neither build nor check accuracy."""
    assert record.workload and record.method
    workload = _workload(record.workload, stack.enter_context(private_folder()))
    choice = announced_choice(stack, settings, listener)
    timing = replace(settings.timing_options(), cuda_graph=record.method.cuda_graph)
    backend = choice.backend(workload, (), Selection(), timing.cuda_graph, tuple(settings.plugins))
    description, evaluations = describe(backend, choice.devices), evaluations_of(backend, None, timing)
    return Setup(backend, choice.devices, description, {}, evaluations=evaluations)


def _workload(info: WorkloadInfo, scratch: Path) -> Workload:
    inputs, outputs = (
        tuple(TensorSpec(name, tensor.type, tensor.dims) for name, tensor in side.items())
        for side in (info.model.inputs, info.model.outputs)
    )
    traffic = [Served(each.label, each.shapes, each.weight, scratch / str(n)) for n, each in enumerate(info.traffic)]
    for served in traffic:
        tensors.save(served.inputs, generate_sample(inputs, served.shapes, seed=0))
    model = Model(Path(info.model.path), (), info.model.sha256, inputs, outputs, frozenset())
    return Workload(model, (), tuple(traffic), info.range["min"], info.range["max"])
