"""The knobs that choose a form of the graph. The modules that read and write graphs are imported only when needed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from optroute.backends.family import Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.families.graph.guide import PREFIX, FormGuide
from optroute.families.graph.sites import ORIGINAL, PLAIN, Sites
from optroute.families.graph.wording import changes_made
from optroute.space import Knob, Route
from optroute.workload.types import Model, Workload

ATTENTION, TOKENS = f"{PREFIX}attention", f"{PREFIX}tokens"
_KNOBS = (ATTENTION, TOKENS)
NEEDED = "needed"
REWRITTEN_MODEL = "rewritten.onnx"
_PRIOR = 0.3
"""The knobs' prior is low, because every form is tried first, and the guide then chooses among them."""


@dataclass(frozen=True)
class GraphForms(KnobFamily):
    sites: Mapping[str, Sites] = field(default_factory=dict)
    """The places to rewrite in the model and in each variant, by its hash."""
    notes: tuple[str, ...] = ()

    rewrite_order = -1  # Precision is chosen for the graph that this gives.

    @classmethod
    def create(cls, workload: Workload | None, exclude: Sequence[str]) -> GraphForms:
        sites, notes = {}, []
        is_off = all(any(fnmatchcase(name, each) for each in exclude) for name in _KNOBS)
        for model in workload.models if workload and not is_off else ():
            if "MatMul" in model.operators and {"Softmax", "Attention"} & model.operators:
                from optroute.families.graph.finding import find_sites

                try:
                    sites[model.sha256] = find_sites(model.path)
                except MemoryError:
                    raise
                except Exception as error:  # The libraries that fold and match a graph raise many kinds.
                    notes.append(f"The graph of {model.path.name} cannot be analysed, so it is left as it is: {error}")
        return cls(sites, tuple(notes))

    @abstractmethod
    def forms(self) -> list[str]:
        """The forms of attention that the installed backend takes, the most promising first."""

    def declare(self, config: Any, selection: Selection) -> Declaration:
        layers = [layer for sites in self.sites.values() for layer in sites.attention]
        forms = [form for form in self.forms() if any(layer.takes(form) for layer in layers)] if layers else []
        knobs = (
            [_knob(ATTENTION, forms, "How attention is written, which decides whether it is fused")] if forms else []
        )
        first: list[dict[str, str]] = [{ATTENTION: form} for form in forms]
        if any(sites.readouts for sites in self.sites.values()):
            knobs.append(_knob(TOKENS, [NEEDED], "Whether the last layers compute only the token that the head reads"))
            first = [*({**route, TOKENS: NEEDED} for route in first), *first, {TOKENS: NEEDED}]
        return Declaration(optional=knobs, first=first, notes=self.notes, absent=_KNOBS)

    def rewrite(self, model: Model, route: Route, scratch: Path) -> Model:
        if not (sites := self._rewritten_sites(model, route)):
            return model
        from optroute.families.graph.readouts import with_needed_tokens
        from optroute.families.graph.spelling import respelt
        from optroute.onnx_graph.editing import Graph

        graph, path = Graph.load(model.path), scratch / REWRITTEN_MODEL
        graph = with_needed_tokens(graph, sites.readouts) if sites.readouts else graph
        graph = respelt(graph, sites.attention, str(route[ATTENTION])) if sites.attention else graph
        return replace(model, path=path, weights=graph.save(path))

    def cache_key(self, route: Route, shared: bool) -> Route:
        """A single kernel's timing carries its shapes, whichever graph it is part of."""
        return {name: value for name, value in route.items() if not (shared and name in _KNOBS)}

    def deliver(self, model: Model, route: Route, folder: Path) -> tuple[Model, dict[str, Any]]:
        if not (sites := self._rewritten_sites(model, route)):
            return model, {}
        delivered = self.deliver_model(model, route, folder)
        changes = changes_made(sites, str(route.get(ATTENTION)))
        return delivered, {"graph": {"model": delivered.path.name, "changes": changes}}

    @abstractmethod
    def deliver_model(self, model: Model, route: Route, folder: Path) -> Model:
        """The rewritten model in `folder`."""

    def guide(self) -> FormGuide | None:
        return FormGuide() if any(self.sites.values()) else None

    def _rewritten_sites(self, model: Model, route: Route) -> Sites:
        sites, form = self.sites.get(model.sha256, Sites()), str(route.get(ATTENTION, ORIGINAL))
        readouts = sites.readouts if route.get(TOKENS) == NEEDED else ()
        layers = (layer for layer in sites.attention if form != ORIGINAL and (layer.takes(form) or layer.takes(PLAIN)))
        return Sites(tuple(layers), readouts)


def _knob(name: str, forms: list[str], help: str) -> Knob:
    """A knob that chooses a form. Equal forms round differently, so it counts as changing numerics."""
    return Knob(name, [ORIGINAL, *forms], help=help, prior=_PRIOR, numerics=True, group="graph")
