"""Backends for a model, in the test's own process."""

from functools import partial

from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from optroute.backends import model_backend
from optroute.backends.choice import make_backend
from optroute.evaluation.references import prepare_gate
from optroute.workload.reference import write_references


def backend_for(name, model, folder, **given):
    settings, scratch = settings_for(model, {"duration": "20ms", **given}), folder / "scratch"
    scratch.mkdir()
    workload = prepare_workload(settings, scratch)
    backend = make_backend(model_backend(name), settings, workload, prepare_gate(settings, workload))
    write_references(workload)
    return backend


tensorrt_for, onnxruntime_for = partial(backend_for, "tensorrt"), partial(backend_for, "onnxruntime")
