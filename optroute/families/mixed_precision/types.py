"""What the family keeps of a model. It travels to every worker, so nothing here imports ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from optroute.families.mixed_precision.planner import Planner


@dataclass(frozen=True)
class Part:
    name: str
    kind: str
    """conv, linear, attention, norm, residual, activation, other, or pinned for nodes that the user named."""
    nodes: tuple[str, ...]
    """The part's nodes, each by its first output."""
    layer_type: str
    """A name such as `linear_768x3072`, which parts share if they do the same job at different depths."""
    label: str = ""
    """Words by which a user finds the part in the model."""
    choices: tuple[str, ...] = ()
    """The part's precisions. The first is the default route's."""
    within: str = ""
    """The part whose knob holds for it in a study that lacks its own."""


@dataclass(frozen=True)
class Calibration:
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value to keep, by tensor."""


@dataclass(frozen=True)
class Survey:
    """What running the samples has shown of a model's parts, before any build."""

    planner: Planner
    margin: float
    """The share of the threshold that a plan may use on the search's samples."""
    calibration: Calibration = field(default_factory=Calibration)
    sensitivities: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The share of the threshold that a part used when it alone was lowered, where that was measured."""
    samples: int = 0

    def to_json(self) -> dict[str, Any]:
        tables = {**vars(self.planner), "ranges": self.calibration.ranges, "sensitivities": self.sensitivities}
        pairs = {name: list(each.items()) if isinstance(each, Mapping) else each for name, each in tables.items()}
        return {**pairs, "margin": self.margin, "samples": self.samples}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Survey:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        found: Any = {name: dict(frozen(each)) if isinstance(each, list) else each for name, each in data.items()}
        margin, ranges, sensitivities, samples = map(found.pop, ("margin", "ranges", "sensitivities", "samples"))
        return cls(Planner(**found), margin, Calibration(ranges), sensitivities, samples)
