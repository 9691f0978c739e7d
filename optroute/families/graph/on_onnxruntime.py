"""The forms of a graph that ONNX Runtime takes."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.families.graph.family import GraphForms
from optroute.families.graph.sites import MULTI_HEAD, OPSET_23, PLAIN
from optroute.space import Route
from optroute.workload.types import Model

_FIRST_WITH_OPERATOR = (1, 23)
"""The release of ONNX Runtime that first ran opset 23's Attention on a CPU."""


class FormsOnOnnxRuntime(GraphForms):
    backends = ("onnxruntime",)

    def forms(self) -> list[str]:
        version = tuple(map(int, import_module("onnxruntime").__version__.split(".")[:2]))
        return [MULTI_HEAD, PLAIN, *([OPSET_23] if version >= _FIRST_WITH_OPERATOR else [])]

    def deliver_model(self, model: Model, route: Route, folder: Path) -> Model:
        """The artifact is that model."""
        return replace(model, path=folder / OnnxRuntimeBackend.artifact_name)
