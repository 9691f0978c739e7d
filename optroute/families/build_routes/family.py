"""The catalogue of the installed TensorRT, or the user's expression over it, as a family of knobs."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.probe import smallest_engine
from optroute.errors import BuildFailed, InputError
from optroute.families.build_routes import channel
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.space import Knob, Route
from optroute.space.catalogue import Option
from optroute.space.expression import Expression
from optroute.text import counted
from optroute.workload.types import Workload

if TYPE_CHECKING:
    from optroute.settings import Settings


@dataclass(frozen=True)
class BuildRoutes(KnobFamily):
    expression: Expression | None = None
    include: tuple[str, ...] = ()
    operators: frozenset[str] | None = None

    backends = ("tensorrt",)

    @classmethod
    def from_settings(cls, settings: Settings, workload: Workload | None) -> BuildRoutes:
        if settings.routes is not None and settings.routes_file:
            raise InputError("--routes and --routes-file both give the route expression. Leave one out.")
        written = None if settings.routes is None else Expression.parse(settings.routes)
        expression = Expression.read(settings.routes_file) if settings.routes_file else written
        operators = frozenset(name for model in workload.models for name in model.operators) if workload else None
        return cls(expression, tuple(settings.include), operators)

    def identity(self) -> dict[str, str]:
        return {"route expression": str(self.expression or ""), "included knobs": " ".join(sorted(self.include))}

    def declare(self, config: Any, selection: Selection) -> Declaration:
        if (catalogue := channel.catalogue_of(config)) is None:
            return self._without_routes(selection)
        knobs = {name: self._knob(option, selection) for name, option in catalogue.options.items()}
        written = self.expression.knobs(catalogue) if self.expression else []
        for knob in written:  # They move to the end, in the expression's order.
            listed = {"values": knob.values, "default": knob.default, "sweep_default": knob.sweep_default}
            knobs[knob.name] = knobs.pop(knob.name).replace(**listed, prior=1.0)
        notes = [f"The builder settings are joined by the {counted(len(knobs), 'knob')} of TensorRT's build routes."]
        if self.expression:
            is_fixed = any(not term.varies for term in self.expression.terms)
            notes = ["The default route has the expression's fixed values too."] if is_fixed else []
        return Declaration(
            optional=list(knobs.values()),
            unsafe={name for name, option in catalogue.options.items() if is_unsafe(option)},
            listed={knob.name for knob in written},
            notes=notes,
            environment={"tuner": catalogue.version},
        )

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        text = channel.apply_route(build.config, route)
        return {
            "build_route": text,
            "trtexec": f"--setBuildRoute={shlex.quote(text)}" if text else None,
            "python": [f"config.build_route = {text!r}"] if text else [],
        }

    def _without_routes(self, selection: Selection) -> Declaration:
        if self.expression:
            raise channel.unsupported("a route expression")
        if name := next(filter(channel.is_route_knob, (*selection.named, *self.include)), None):
            raise channel.unsupported(f"the knob {name}")
        return Declaration(
            notes=[f"TensorRT {library.version()} has no build routes, so its builder settings are tuned."]
        )

    def _knob(self, option: Option, selection: Selection) -> Knob:
        more = [option.value(str(value)) for value in selection.named.get(option.name, ()) if option.is_open]
        for value in selection.cached.get(option.name, ()):
            with suppress(InputError):
                more.append(option.value(str(value)))
        knob = route_knob(option, self.operators)
        return knob.replace(values=dict.fromkeys((*knob.values, *more)))


def try_a_route() -> str | None:
    """Set a build route, read it back and build with it. Says what was done, or None where there are no routes."""
    if not hasattr(library.tensorrt().IBuilderConfig, "all_build_routes"):  # A builder takes seconds to start.
        return None
    config = library.builder().create_builder_config()
    if (catalogue := channel.catalogue_of(config)) is None:
        return None
    knobs = [route_knob(option, None) for option in catalogue.options.values() if not is_unsafe(option)]
    changes = ({knob.name: value} for knob in knobs for value in knob.values if value != knob.default)
    route = channel.apply_route(config, next(changes, {}))
    if smallest_engine(config) is None:
        raise library.failure(BuildFailed, f"TensorRT could not build the smallest network with {route}")
    return f"tuner {catalogue.version}, {counted(len(catalogue.options), 'knob')}; set, read back and built {route}"
