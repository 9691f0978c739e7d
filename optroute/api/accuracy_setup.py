"""The accuracy gate from the settings, and the reference outputs that it compares with."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from optroute.api.settings import Settings
from optroute.api.setup import in_worker
from optroute.backends.base import Description
from optroute.backends.model import ModelBackend
from optroute.measure.accuracy import AccuracyGate
from optroute.workers.device import Device
from optroute.workers.local import LocalDevice
from optroute.workload.reference import write_references
from optroute.workload.workload import Workload


def prepare_gate(settings: Settings, workload: Workload) -> AccuracyGate | None:
    return AccuracyGate(settings.threshold) if settings.threshold else AccuracyGate()


def provide_references(
    settings: Settings, backend: ModelBackend, description: Description, device: Device, scratch: Path, runs: bool
) -> tuple[dict[str, Any], list[str]]:
    """Write every case's reference. Gives the record's `accuracy` section, and notes for the user."""
    assert backend.gate
    notes = []
    if not settings.references:
        with closing(LocalDevice()) as host:
            notes = in_worker(host, partial(write_references, backend.workload), "computing the reference outputs")
    source = "user" if settings.references else "onnxruntime"
    return {"reference": source, "set_by_user": settings.threshold is not None, **backend.gate.describe()}, notes
