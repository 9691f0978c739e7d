"""Backends for a model, in the test's own process."""

from optroute.api.tune import settings_for
from optroute.assembly.accuracy import prepare_gate
from optroute.assembly.model import prepare_workload
from optroute.assembly.tensorrt import tensorrt_backend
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
