"""Mixed precision on ONNX Runtime, where the only lower precision is INT8."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.errors import InputError
from optroute.families.mixed_precision.family import MixedPrecision
from optroute.families.mixed_precision.planner import PrecisionPlan
from optroute.families.mixed_precision.types import Calibration, Placement
from optroute.precisions import INT8, INT8_SCALINGS, PRECISIONS
from optroute.space import Route
from optroute.workload.types import Model

if TYPE_CHECKING:
    from onnx import NodeProto

    from optroute.onnx_graph.editing import Graph


class MixedOnOnnxRuntime(MixedPrecision):
    backends = ("onnxruntime",)
    across_rows = (INT8,)

    @staticmethod
    def require(precisions: Sequence[str]) -> None:
        if lacking := [name for name in precisions if "onnxruntime" not in PRECISIONS[name].mixed_on]:
            raise InputError(
                f"ONNX Runtime has no {lacking[0].upper()} arithmetic on the CPU. "
                "Give --mixed-precision int8, or tune where TensorRT runs."
            )

    @staticmethod
    def scalings(graph: Graph, layer: NodeProto) -> Sequence[str]:
        """A layer's kinds of INT8. ONNX Runtime's quick integer convolution takes only calibrated scales."""
        from optroute.families.mixed_precision.int8 import has_integer_product

        return INT8_SCALINGS if has_integer_product(layer) else ["int8-static"] if layer.op_type == "Conv" else []

    def for_the_cpu(self, graph: Graph, plan: PrecisionPlan, calibration: Calibration, placement: Placement) -> Graph:
        from optroute.families.mixed_precision import forms

        return forms.integer(graph, self.lowered_nodes(plan), calibration)

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        if not self.lowered_nodes(plan := self.plan_of(route)):
            return model
        from optroute.onnx_graph.editing import Graph

        graph, path = Graph.load(model.path), scratch / "mixed.onnx"
        weights = self.for_the_cpu(graph, plan, self.calibration_in(graph), frozenset()).save(path)
        return replace(model, path=path, weights=weights)

    def deliver_model(self, model: Model, route: Route, folder: Path) -> str | None:
        """The artifact is that model."""
        return OnnxRuntimeBackend.artifact_name if self.lowered_nodes(self.plan_of(route)) else None
