"""The catalogue of the installed TensorRT, or the user's expression over it, as a family of knobs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.errors import InputError
from optroute.families.build_routes import variable
from optroute.families.build_routes.channel import Channel, Variable, channel_of, is_route_knob, unsupported
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.families.build_routes.public import public_knobs
from optroute.families.prior.pooling import Prior
from optroute.space import Knob, Route
from optroute.space.catalogue import Catalogue, Option
from optroute.space.expression import Expression, route_of
from optroute.text import counted
from optroute.workload.types import Workload

_PRIOR_OF_BUILDER_SETTINGS = 0.05


@dataclass(frozen=True)
class BuildRoutes(KnobFamily):
    expression: Expression | None = None
    include: tuple[str, ...] = ()
    prior: Prior = field(default_factory=Prior)
    fixed: tuple[str, ...] = ()
    """The tokens that the user has in the variable."""
    may_use_variable: bool = True

    backends = ("tensorrt",)

    @classmethod
    def create(
        cls,
        workload: Workload | None,
        routes: str | None,
        routes_file: Path | None,
        include: Sequence[str],
        route_variable: bool,
        prior: Path | None = None,
    ) -> BuildRoutes:
        if routes is not None and routes_file:
            raise InputError("--routes and --routes-file both give the route expression. Leave one out.")
        written = None if routes is None else Expression.parse(routes)
        expression = Expression.read(routes_file) if routes_file else written
        fixed = tuple(os.environ.get(variable.NAME, "").split())
        return cls(expression, tuple(include), Prior.of(workload, prior), fixed, route_variable)

    def identity(self) -> dict[str, str]:
        return {
            "route expression": str(self.expression or ""),
            "included knobs": " ".join(sorted(self.include)),
            f"the variable {variable.NAME}": " ".join(self.fixed),
            "--no-route-variable": "" if self.may_use_variable else "given",
        }

    def declare(self, config: Any, selection: Selection) -> Declaration:
        channel, asked = channel_of(config), self._asked_for(selection)
        if isinstance(channel, Variable) and not self.may_use_variable:
            if asked:
                raise InputError(f"This TensorRT takes {asked} only through {channel.name}. Drop --no-route-variable.")
            return self._without_routes("--no-route-variable is given")
        if not asked and isinstance(channel, Variable) and not self._reaches_the_compiler():
            return self._without_routes(f"TensorRT {library.version()} seldom applies them without attention")
        if (catalogue := channel.catalogue()) is None:
            if asked:
                raise unsupported(asked)
            return self._without_routes(f"TensorRT {library.version()} takes none")
        return self._with_routes(channel, catalogue, selection)

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        channel = channel_of(build.config)
        text = channel.text_of(route)
        if text and isinstance(channel, Variable):
            build.may_use_cache = False  # With all its timings cached, TensorRT 8.6 never reads the variable.
        return {"build_route": text, **channel.apply(build.config, build.until_built, text, self.fixed)}

    def _with_routes(self, channel: Channel, catalogue: Catalogue, selection: Selection) -> Declaration:
        knobs = {name: self._knob(option, selection) for name, option in catalogue.options.items()}
        written = self.expression.knobs(catalogue) if self.expression else []
        for knob in written:  # They move to the end, in the expression's order.
            listed = {"values": knob.values, "default": knob.default, "sweep_default": knob.sweep_default}
            knobs[knob.name] = knobs.pop(knob.name).replace(**listed, prior=1.0)
        for name in route_of(" ".join(self.fixed)):
            if name in (*selection.named, *(knob.name for knob in written)):
                raise InputError(
                    f"{name} is in the variable {variable.NAME}, so it is fixed. Take it out to search it."
                )
            knobs.pop(name, None)
        notes = [f"The builder settings are joined by the {counted(len(knobs), 'knob')} of TensorRT's build routes."]
        if self.expression:
            is_fixed = any(not term.varies for term in self.expression.terms)
            notes = ["The default route has the expression's fixed values too."] if is_fixed else []
        if isinstance(channel, Variable):
            notes.append(f"Build routes go through {channel.name}. --no-route-variable turns that off.")
        return Declaration(
            optional=list(knobs.values()),
            unsafe={name for name, option in catalogue.options.items() if name in knobs and is_unsafe(option)},
            listed={knob.name for knob in written},
            prior_of_others=1.0 if self.expression else _PRIOR_OF_BUILDER_SETTINGS,
            guesses=[] if self.expression else self.prior.guesses(knobs.values()),
            notes=[*notes, *self._notes_on_fixed()],
            warnings=self._warnings_on_fixed(),
            environment={"tuner": catalogue.version, "build_routes": channel.name},
        )

    def _without_routes(self, reason: str) -> Declaration:
        note = f"The builder settings are tuned without build routes, because {reason}."
        notes = [note, *self._notes_on_fixed()]
        return Declaration(notes=notes, warnings=self._warnings_on_fixed(), absent=list(public_knobs()))

    def _asked_for(self, selection: Selection) -> str | None:
        if self.expression:
            return "a route expression"
        return next((f"the knob {name}" for name in (*selection.named, *self.include) if is_route_knob(name)), None)

    def _reaches_the_compiler(self) -> bool:
        """RTX compiles every layer. The others have ready-made kernels for a CNN, whose routes would fail unread."""
        return library.is_rtx() or self.prior.holds is None or {"attention", "matmul"} <= self.prior.holds

    def _notes_on_fixed(self) -> list[str]:
        return [f"Every build keeps what you have in {variable.NAME}: {' '.join(self.fixed)}"] if self.fixed else []

    def _warnings_on_fixed(self) -> list[str]:
        complaints = variable.complaints_about(self.fixed) if self.fixed else None
        return [f"TensorRT ignores {name} in {variable.NAME} ({why})." for name, why in (complaints or {}).items()]

    def _knob(self, option: Option, selection: Selection) -> Knob:
        more = [option.value(str(value)) for value in selection.named.get(option.name, ()) if option.is_open]
        for value in selection.cached.get(option.name, ()):
            with suppress(InputError):
                more.append(option.value(str(value)))
        knob = route_knob(option)
        return self.prior.informed(knob.replace(values=dict.fromkeys((*knob.values, *more))))
