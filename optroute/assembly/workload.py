"""The workload from the settings, and what the study and the record keep of it."""

from __future__ import annotations

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from optroute.files import digest
from optroute.settings.model import ModelSettings
from optroute.workload.assemble import Sources, assemble
from optroute.workload.shapes.resolve import label
from optroute.workload.types import Model, Workload


def prepare_workload(settings: ModelSettings, scratch: Path) -> Workload:
    workload = assemble(Sources(**{field.name: getattr(settings, field.name) for field in fields(Sources)}), scratch)
    if settings.profiles and workload.smallest == workload.largest:
        note = "With one shape there is no profile plan to search. Give a range with --min-shapes and --max-shapes."
        return replace(workload, notes=(*workload.notes, note))
    return workload


def workload_identity(settings: ModelSettings, workload: Workload) -> dict[str, str]:
    """Files count by their content, so they may move."""
    mix = "; ".join(f"{served.label} at {served.weight:.4g}" for served in workload.traffic)
    return {
        "model": workload.model.sha256,
        "samples": digest([file["sha256"] for file in workload.provenance["inputs"]]),
        "references": digest([file["sha256"] for file in workload.provenance["references"]]),
        "shapes": f"{mix}, within {label(workload.smallest)} to {label(workload.largest)}",
        "profiles": str(settings.profiles or ""),
        "variants": ", ".join(f"{name} ({variant.sha256[:16]})" for name, variant in workload.variants.items()),
    }


def workload_record(workload: Workload) -> dict[str, Any]:
    return {
        "model": _model_record(workload.model),
        "variants": {name: _model_record(variant) for name, variant in workload.variants.items()},
        **workload.provenance,
        "samples": {
            role: sum(case.role == role for case in workload.cases) for role in ("search", "held-out", "range")
        },
        "traffic": [{"label": s.label, "shapes": s.shapes, "weight": s.weight} for s in workload.traffic],
        "range": {"min": workload.smallest, "max": workload.largest},
    }


def _model_record(model: Model) -> dict[str, Any]:
    """The hash covers the external weights too."""
    sides = {"inputs": model.inputs, "outputs": model.outputs}
    return {
        "path": str(model.path),
        "sha256": model.sha256,
        "weights": [str(file) for file in model.weights],
        **{side: {s.name: {"type": s.dtype, "dims": s.dims} for s in specs} for side, specs in sides.items()},
    }
