"""Backends for a model, and measurements of what they build, in the test's own process."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from optroute.api.model_setup import evaluations_of, make_backend, prepare_workload
from optroute.api.tune import settings_for
from optroute.backends import model_backend
from optroute.evaluation.base import measure
from optroute.evaluation.profile import LayerProfiling
from optroute.settings import Settings
from optroute.settings.accuracy_rules import prepare_gate
from optroute.workload.reference import write_references


def backend_for(name, model, folder, **given):
    settings, scratch = settings_for(model, given), folder / "scratch"
    scratch.mkdir()
    backend = make_backend(model_backend(name), settings, prepare_workload(settings, scratch))
    write_references(backend.workload)
    return backend


tensorrt_for, onnxruntime_for = partial(backend_for, "tensorrt"), partial(backend_for, "onnxruntime")


def gate_for(backend, **given):
    return prepare_gate(Settings.read(given), backend.workload)


def measured(backend, request, exclusive=nullcontext, **given):
    """`given` are the settings of the check and the timing."""
    timing = replace(Settings.read({"duration": "20ms", **given}).timing_options(), cuda_graph=backend.cuda_graph)
    return measure(request, backend, evaluations_of(backend, gate_for(backend, **given), timing), exclusive)


def profiled(backend, request):
    return measure(request, backend, [LayerProfiling(backend.workload)], nullcontext).details
