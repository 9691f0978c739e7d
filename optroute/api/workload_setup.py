"""The workload from the settings, and what the study and the record keep of it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from optroute.api.settings.model import ModelSettings
from optroute.files import digest
from optroute.workload.assembly import assemble
from optroute.workload.shapes import label
from optroute.workload.workload import Workload


def prepare_workload(settings: ModelSettings, scratch: Path) -> Workload:
    assert settings.model
    return assemble(settings.model, settings.shapes, settings.inputs, settings.references, scratch)


def workload_identity(settings: ModelSettings, workload: Workload) -> dict[str, str]:
    """Files count by their content, so they may move."""
    mix = "; ".join(f"{served.label} at {served.weight:.4g}" for served in workload.traffic)
    return {
        "model": workload.model.sha256,
        "samples": digest([file["sha256"] for file in workload.provenance["inputs"]]),
        "references": digest([file["sha256"] for file in workload.provenance["references"]]),
        "shapes": f"{mix}, within {label(workload.smallest)} to {label(workload.largest)}",
        "profiles": str(settings.profiles or ""),
    }


def workload_record(workload: Workload) -> dict[str, Any]:
    return {
        "model": {"path": str(workload.model.path), "sha256": workload.model.sha256},
        **workload.provenance,
        "samples": {
            role: sum(case.role == role for case in workload.cases) for role in ("search", "held-out", "range")
        },
        "traffic": [{"label": s.label, "shapes": s.shapes, "weight": s.weight} for s in workload.traffic],
        "range": {"min": workload.smallest, "max": workload.largest},
    }
