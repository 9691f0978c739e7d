"""One knob for each part of a model: what is the same on every backend.

The modules that read and write graphs are imported late, since a worker that only times can do without ONNX.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from optroute.backends.family import Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.errors import InputError
from optroute.families.mixed_precision.explanation import explained, shares_of_work, summary
from optroute.families.mixed_precision.guide import PREFIX, SITE_PREFIX, PrecisionGuide, placement_of
from optroute.families.mixed_precision.planner import PrecisionPlan
from optroute.families.mixed_precision.types import SITE_KINDS, Calibration, Part, Placement, Site, Survey
from optroute.files import to_json
from optroute.precisions import FP32, HALVES, INT8
from optroute.space import Knob, Route
from optroute.workload.types import Model, Workload

if TYPE_CHECKING:
    from onnx import NodeProto

    from optroute.accuracy.gate import AccuracyGate
    from optroute.onnx_graph.editing import Graph

_PRIOR = 0.3
"""The knobs' prior is low, because the guide searches them with more knowledge than a sampler has."""


@dataclass(frozen=True)
class MixedPrecision(KnobFamily):
    asked: tuple[str, ...] = ()
    pins: Mapping[str, str] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    held: frozenset[str] = frozenset()
    """The parts whose precision the user has fixed."""
    warnings: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    survey: Survey | None = None

    places_qdq: ClassVar[bool] = False
    """Whether the backend's INT8 is Q/DQ, whose placement is then searched too."""
    across_rows: ClassVar[tuple[str, ...]] = ()
    """The kinds of INT8 that take a scale from the whole batch, so that one request would change another's answer."""

    @classmethod
    def create(
        cls,
        workload: Workload | None,
        mixed_precision: Sequence[str],
        pin_nodes: Mapping[str, str],
        precision: Sequence[str],
        pin: Route,
        exclude: Sequence[str],
        check_against: str,
        batches: Sequence[int],
    ) -> MixedPrecision:
        cls.require(mixed_precision)
        if pin_nodes and not mixed_precision:
            raise InputError("--pin-nodes has no effect without --mixed-precision. Add that, or leave it out.")
        if not mixed_precision or workload is None:
            return cls()
        from optroute.families.mixed_precision.offer import left_alone, offered_parts
        from optroute.families.mixed_precision.placement import sites_of
        from optroute.onnx_graph.editing import Graph

        _check(workload, mixed_precision, precision, check_against)
        graph, asked = Graph.load(workload.model.path), tuple(mixed_precision)
        values = list(dict.fromkeys([*precision, FP32, *asked]))
        barred = cls.across_rows if max(batches, default=1) > 1 else ()
        parts = offered_parts(
            graph, values, lambda *layer: [each for each in cls.scalings(*layer) if each not in barred], pin_nodes
        )
        fixed = [*pin, *exclude]
        held = {p.name for p in parts if not p.choices[1:] or any(fnmatchcase(PREFIX + p.name, f) for f in fixed)}
        warnings = list(left_alone(graph))
        warnings += [
            f"--pin-nodes {pattern!r} has no effect: its nodes keep their own precision, or match an earlier pattern."
            for pattern in pin_nodes
            if not any(part.kind == "pinned" and part.label == pattern for part in parts)
        ]
        if not parts:
            warnings.append(f"No part of the model can be {' or '.join(asked)}, so precision is not searched.")
        layers = {node for part in parts if INT8 in part.choices and cls.places_qdq for node in part.nodes}
        sites = tuple(site for site in sites_of(graph) if site.layer in layers) if layers else ()
        return cls(asked, pin_nodes, tuple(parts), frozenset(held), tuple(warnings), sites)

    @staticmethod
    def require(precisions: Sequence[str]) -> None:
        """Raise `InputError` if the backend is known to lack one of these."""

    @staticmethod
    @abstractmethod
    def scalings(graph: Graph, layer: NodeProto) -> Sequence[str]:
        """The kinds of INT8 that the backend has for a layer with weights."""

    @abstractmethod
    def for_the_cpu(self, graph: Graph, plan: PrecisionPlan, calibration: Calibration, placement: Placement) -> Graph:
        """A form that computes in ONNX Runtime what the backend's would."""

    @property
    def needs_analysis(self) -> bool:  # type: ignore[override]
        return bool(self.parts)

    @property
    def calibration(self) -> Calibration:
        return self.survey.calibration if self.survey else Calibration()

    def identity(self) -> dict[str, str]:
        return {"mixed precision": to_json([sorted(self.asked), list(self.pins.items())])} if self.asked else {}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        knobs = [
            Knob(PREFIX + part.name, part.choices, help=part.label, prior=_PRIOR, numerics=True, group="precision")
            for part in self.parts
        ]
        knobs += [
            Knob(SITE_PREFIX + kind, [False, True], help=help, prior=_PRIOR, numerics=True, group="precision")
            for kind, help in SITE_KINDS.items()
            if any(site.kind == kind for site in self.sites)
        ]
        return Declaration(knobs, warnings=self.warnings)

    def analysed(
        self, workload: Workload, gate: AccuracyGate, ends: float = math.inf
    ) -> tuple[MixedPrecision, list[str]]:
        from optroute.families.mixed_precision.analysis import Analysis, unmeasured
        from optroute.families.mixed_precision.simulation import CannotRun
        from optroute.onnx_graph.editing import Graph

        graph, cases = Graph.load(workload.model.path), workload.distinct("search")
        try:
            survey = Analysis(graph, self.parts, self.sites, self.for_the_cpu, cases, gate, ends).run()
        except CannotRun as refusal:
            cause = f"ONNX Runtime cannot run the model to measure its parts ({str(refusal)[:300].strip()})"
            if INT8 in self.asked:
                raise InputError(f"{cause}, so INT8 cannot be calibrated. Leave it out of --mixed-precision.") from None
            return replace(self, survey=unmeasured(self.parts)), [f"{cause}, so plans learn from trials alone."]
        return replace(self, survey=survey), summary(self.parts, survey)

    def analysis(self) -> Any:
        return self.survey and self.survey.to_json()

    def with_analysis(self, analysis: Any) -> MixedPrecision:
        return replace(self, survey=Survey.from_json(analysis))

    def guide(self) -> PrecisionGuide | None:
        layer_types = {part.name: part.layer_type for part in self.parts}
        survey = self.survey
        return PrecisionGuide(survey.planner, layer_types, survey.margin, survey.site_errors) if survey else None

    def margin(self, route: Route) -> float | None:
        plan = self.plan_of(route)
        is_searched = any(plan[part.name] not in (FP32, part.choices[0]) for part in self._free_parts())
        return self.survey.margin if self.survey and is_searched else None

    def deliver(self, model: Model, route: Route, folder: Path) -> tuple[Model, dict[str, Any]]:
        if self.survey is None:
            return model, {}
        plan, placement = self.plan_of(route), placement_of(route)
        lowered = self.lowered_nodes(plan)
        sites = [site for site in self.sites if site.kind in placement and lowered.get(site.layer) == INT8]
        section = {
            "model": self.deliver_model(model, route, folder),
            "margin": self.survey.margin,
            "calibration_samples": self.survey.samples,
            "share_of_work": shares_of_work(self.parts, plan, sites, self.survey),
            "parts": explained(self.parts, plan, self.survey, self.held),
        }
        return model, {"precision": section}

    @abstractmethod
    def deliver_model(self, model: Model, route: Route, folder: Path) -> str | None:
        """The name of the mixed model in `folder`, or None where the plan changes nothing."""

    def plan_of(self, route: Route) -> PrecisionPlan:
        return {
            part.name: str(route.get(PREFIX + part.name) or route.get(PREFIX + part.within, part.choices[0]))
            for part in self.parts
        }

    def lowered_nodes(self, plan: PrecisionPlan) -> dict[str, str]:
        lowered = (part for part in self.parts if plan.get(part.name, FP32) != FP32)
        return {node: plan[part.name] for part in lowered for node in part.nodes}

    def lowered_in(self, graph: Graph, plan: PrecisionPlan) -> dict[str, str]:
        """The lowered nodes of any form of the model. A node that the form has added takes its reader's precision."""
        from optroute.families.mixed_precision.parts import can_change, channel_axis

        planned, known, lowered = self.lowered_nodes(plan), {node for part in self.parts for node in part.nodes}, {}
        for node in reversed(graph.nodes):
            name = node.output[0]
            if name in planned:
                lowered[name] = planned[name]
            elif name not in known and channel_axis(graph, node) is None and can_change(graph, node):
                readers = [reader.output[0] for reader in graph.readers[name]]
                lowered |= {name: lowered[readers[0]]} if readers and readers[0] in lowered else {}
        return lowered

    def calibration_in(self, graph: Graph) -> Calibration:
        """The calibration of any form of the model. A form adds slices, and products with flags of 0 or 1."""
        derived = (node for node in graph.nodes if node.op_type in ("Slice", "Mul"))
        sources = {node.output[0]: node.input[0] for node in derived if node.output[0] not in self.calibration.ranges}

        def extended(table: Mapping[str, Any]) -> Mapping[str, Any]:
            return {**table, **{name: table[source] for name, source in sources.items() if source in table}}

        return Calibration(*map(extended, vars(self.calibration).values()))

    def _free_parts(self) -> list[Part]:
        return [part for part in self.parts if part.name not in self.held]


def _check(workload: Workload, mixed_precision: Sequence[str], precision: Sequence[str], check_against: str) -> None:
    if check_against == "nothing":
        raise InputError("--mixed-precision searches by measured error, so it needs the accuracy check. Turn that on.")
    if workload.variants:
        raise InputError("--mixed-precision makes its own variants of the model. Leave out --variant, or tune that.")
    if precision[1:] or not set(precision) <= {FP32, *HALVES}:
        raise InputError(
            "With --mixed-precision, --precision gives only the default route's precision. Give one of fp32, fp16 and "
            "bf16, or leave it out."
        )
    if INT8 in mixed_precision and workload.provenance.get("synthetic"):
        raise InputError(
            "INT8 needs real samples: its scales and its error depend on the values that the model meets, and random "
            "ones are not like those. Give samples with --inputs, or leave int8 out of --mixed-precision."
        )
    if INT8 in mixed_precision and not workload.distinct("held-out"):
        raise InputError(
            "INT8 must be checked on samples that it was not calibrated on, and --inputs gives only one distinct "
            "sample. Give at least two that differ, and better dozens, or leave int8 out of --mixed-precision."
        )
