"""The TensorRT backend from the settings."""

from __future__ import annotations

from optroute.api.settings import Settings
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import InputError
from optroute.files import sha256
from optroute.measure.accuracy import AccuracyGate
from optroute.measure.timing import TimingOptions
from optroute.workload.workload import Workload


def tensorrt_backend(
    settings: Settings, workload: Workload, gate: AccuracyGate | None, timing: TimingOptions
) -> TensorRTBackend:
    if missing := [plugin for plugin in settings.plugins if not plugin.is_file()]:
        raise InputError(f"There is no plugin library {missing[0]}. Check the path.")
    precisions = tuple(settings.precision) or ("fp32",)
    return TensorRTBackend(workload, gate, timing, precisions, settings.profiles, tuple(settings.plugins))


def tensorrt_identity(settings: Settings) -> dict[str, str]:
    return {
        "precision": ",".join(settings.precision) or "fp32",
        "plugins": sha256(*settings.plugins) if settings.plugins else "",
    }
