"""The forms of a graph that TensorRT takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optroute.backends.family import Declaration
from optroute.backends.selection import Selection
from optroute.backends.tensorrt.network import has_precision_flags
from optroute.families.graph.family import GraphForms
from optroute.families.graph.sites import OPSET_23, PLAIN
from optroute.precisions import HALVES
from optroute.space import Route
from optroute.workload.types import Model, Workload


@dataclass(frozen=True)
class FormsOnTensorRT(GraphForms):
    is_half: bool = False
    """Whether the default route computes attention in FP16 or BF16."""

    backends = ("tensorrt",)

    @classmethod
    def create(cls, workload: Workload | None, exclude: Sequence[str], precision: Sequence[str] = ()) -> GraphForms:
        found = super().create(workload, exclude)
        is_narrow = any(not layer.is_fp32 for sites in found.sites.values() for layer in sites.attention)
        is_asked = any(name in HALVES for default in precision[:1] for name in default.split("+"))
        return cls(found.sites, found.notes, is_narrow or is_asked)

    def forms(self) -> list[str]:
        """The standard operator has kernels only for half precision, and needs every network to be strongly typed."""
        return [PLAIN, OPSET_23] if self.is_half and not has_precision_flags() else [PLAIN]

    def declare(self, config: Any, selection: Selection) -> Declaration:
        """The likeliest form is the base, since a short study may end before the guide can combine it with others."""
        declared = super().declare(config, selection)
        return replace(declared, base=next(iter(declared.first), {}))

    def deliver_model(self, model: Model, route: Route, folder: Path) -> Model:
        return self.rewrite(model, route, folder)
