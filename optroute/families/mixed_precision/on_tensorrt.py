"""Mixed precision on TensorRT: types in the graph from version 10 on, and flags with layer constraints on 8.6."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optroute.backends.family import BuildContext, Declaration
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.config import Flag
from optroute.families.mixed_precision.family import MixedPrecision
from optroute.families.mixed_precision.guide import PREFIXES, placement_of
from optroute.families.mixed_precision.planner import PrecisionPlan
from optroute.families.mixed_precision.types import Calibration, Placement
from optroute.families.precision import flags_for_own_types, require_supported
from optroute.precisions import INT8
from optroute.space import Route
from optroute.workload.types import Model

if TYPE_CHECKING:
    from onnx import NodeProto

    from optroute.onnx_graph.editing import Graph

MIXED_MODEL = "mixed.onnx"


class MixedOnTensorRT(MixedPrecision):
    backends = ("tensorrt",)
    places_qdq = True

    @staticmethod
    def scalings(graph: Graph, layer: NodeProto) -> Sequence[str]:
        from optroute.families.mixed_precision.offer import gains_on_a_gpu

        return [INT8] if gains_on_a_gpu(graph, layer) else []

    def for_the_cpu(self, graph: Graph, plan: PrecisionPlan, calibration: Calibration, placement: Placement) -> Graph:
        from optroute.families.mixed_precision import forms

        return forms.simulated(graph, self.lowered_nodes(plan), calibration, placement)

    def declare(self, config: Any, selection: Selection) -> Declaration:
        require_supported(self.asked, "--mixed-precision")
        return super().declare(config, selection)

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        plan, is_typed = self.plan_of(route), library.has_strong_typing()
        if not (self.lowered_nodes(plan) if is_typed else INT8 in plan.values()):
            return model
        path = scratch / MIXED_MODEL
        return replace(model, path=path, weights=self._save(model, route, path, is_typed))

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        if not self.asked:
            return {}
        if library.has_strong_typing():
            return build.network.keep_own_types()
        plan, flags = self.plan_of(route), flags_for_own_types(build.network, build.config)
        details: dict[str, Any] = {}
        if "fp16" in plan.values():
            lowered = self.lowered_nodes(plan)
            high = {node for part in self.parts for node in part.nodes if node not in lowered}
            details["fp32_layers"] = constrained = build.network.keep_in_fp32(high, lowered.keys())
            flags += [Flag("FP16"), *([Flag("OBEY_PRECISION_CONSTRAINTS")] if constrained else [])]
        return {**details, "python": [flag.write(build.config, True) for flag in dict.fromkeys(flags)]}

    def cache_key(self, route: Route, shared: bool) -> Route:
        """A single kernel's timing carries its types."""
        return {name: value for name, value in route.items() if not (shared and name.startswith(PREFIXES))}

    def deliver_model(self, model: Model, route: Route, folder: Path) -> str | None:
        if not self.lowered_nodes(self.plan_of(route)):
            return None
        self._save(model, route, folder / MIXED_MODEL, is_typed=True)
        return MIXED_MODEL

    def _save(self, model: Model, route: Route, path: Path, is_typed: bool) -> tuple[Path, ...]:
        from optroute.families.mixed_precision import forms
        from optroute.onnx_graph.editing import Graph

        form, graph = forms.strongly_typed if is_typed else forms.weakly_typed, Graph.load(model.path)
        lowered = self.lowered_in(graph, self.plan_of(route))
        return form(graph, lowered, self.calibration_in(graph), placement_of(route)).save(path)
