"""Other forms of the model that the user gave, as one knob."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.backends.family import Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.space import Knob, Route
from optroute.workload.types import Model, Workload


@dataclass(frozen=True)
class Variants(KnobFamily):
    models: dict[str, Model] = field(default_factory=dict)

    backends = ("tensorrt", "onnxruntime")
    rewrite_order = -2  # Other families rewrite the model that this one chooses.

    @classmethod
    def create(cls, workload: Workload | None) -> Variants:
        return cls(workload.variants if workload else {})

    def identity(self) -> dict[str, str]:
        return {"variants": ", ".join(f"{name} ({model.sha256[:16]})" for name, model in self.models.items())}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        names = ["original", *self.models]
        knob = Knob(
            "variant", names, help="Which form of the model is built", prior=8, numerics=True, group="precision"
        )
        return Declaration([knob] if self.models else [], first=[{"variant": name} for name in self.models])

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        return self.models.get(str(route.get("variant")), model)

    def deliver(self, model: Model, route: Route, folder: Path) -> tuple[Model, dict[str, Any]]:
        return self.rewrite(model, route, folder), {}
