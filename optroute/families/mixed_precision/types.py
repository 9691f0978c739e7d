"""What the family keeps of a model. It travels to every worker, so nothing here imports ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optroute.families.mixed_precision.planner import Planner

ATTENTION, RESIDUAL, ACTIVATION = "attention", "residual", "activation"
SITE_KINDS = {
    ATTENTION: "Whether both products of attention are INT8 after an INT8 layer",
    RESIDUAL: "Whether both inputs of a residual addition are INT8 after an INT8 linear layer",
    ACTIVATION: "Whether an activation with outliers is smoothed before an INT8 linear layer",
    "pooling": "Whether an average pooling reads INT8 after an INT8 convolution",
    "resize": "Whether a Resize reads INT8 after an INT8 convolution",
    "concat": "Whether a Concat reads INT8 after an INT8 convolution",
    "silu-add": "Whether an addition reads INT8 after an INT8 convolution and an activation such as SiLU",
}
Placement = frozenset[str]
"""The kinds of site that are on."""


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


class Site(NamedTuple):
    kind: str
    node: str
    layer: str
    """The layer with weights that must be INT8 for the site to count."""


class Smoothing(NamedTuple):
    """What each channel of a tensor is divided by, and its range after that."""

    factors: tuple[float, ...]
    low: float
    high: float


@dataclass(frozen=True)
class Calibration:
    """Each table is by tensor."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value to keep."""
    means: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """The mean of each channel."""
    smoothings: Mapping[str, Smoothing] = field(default_factory=dict)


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
    site_errors: Mapping[str, float] = field(default_factory=dict)
    """The factor by which a kind of site changes a plan's error, where it is not as in the likeliest placement."""

    def to_json(self) -> dict[str, Any]:
        own = {"sensitivities": self.sensitivities, "site_errors": self.site_errors}
        tables = {**vars(self.planner), **vars(self.calibration), **own}
        pairs = {name: list(each.items()) if isinstance(each, Mapping) else each for name, each in tables.items()}
        return {**pairs, "margin": self.margin, "samples": self.samples}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Survey:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        found: Any = {name: dict(frozen(each)) if isinstance(each, list) else each for name, each in data.items()}
        margin, ranges, sensitivities, samples = map(found.pop, ("margin", "ranges", "sensitivities", "samples"))
        means, smoothings, site_errors = (found.pop(name, {}) for name in ("means", "smoothings", "site_errors"))
        calibration = Calibration(ranges, means, {name: Smoothing(*each) for name, each in smoothings.items()})
        return cls(Planner(**found), margin, calibration, sensitivities, samples, site_errors)
