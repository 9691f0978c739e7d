"""Backends for a model, in the test's own process."""

from optroute.api.accuracy_setup import prepare_gate
from optroute.api.tensorrt_setup import tensorrt_backend
from optroute.api.tuning import settings_for
from optroute.api.workload_setup import prepare_workload
from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.workload.reference import write_references


def tensorrt_for(model, folder, **given):
    return _backend(tensorrt_backend, model, folder, given)


def onnxruntime_for(model, folder, **given):
    return _backend(lambda settings, *parts: OnnxRuntimeBackend(*parts), model, folder, given)


def _backend(make, model, folder, given):
    settings, scratch = settings_for(model, {"duration": "20ms", **given}), folder / "scratch"
    scratch.mkdir()
    workload = prepare_workload(settings, scratch)
    backend = make(settings, workload, prepare_gate(settings, workload), settings.timing_options())
    write_references(workload)
    return backend
