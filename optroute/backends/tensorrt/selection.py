"""Which of TensorRT's knobs a study searches, and with which values."""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from optroute.backends.tensorrt import knobs, library, routes
from optroute.backends.tensorrt.route_knobs import is_unsafe, route_knob
from optroute.errors import InputError
from optroute.space import Knob, Value
from optroute.space.catalogue import Catalogue, Option
from optroute.space.expression import Expression
from optroute.text import counted, suggestion


@dataclass(frozen=True)
class Selection:
    expression: Expression | None = None
    """If given, its knobs take the place of all others."""
    include: tuple[str, ...] = ()
    """Patterns of knobs to search that would otherwise stay out."""
    named: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The values that the user pins or wants tried first. Their knobs stay in, and an open domain gains them."""
    pinned: frozenset[str] = frozenset()
    recalled: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The values that passed in a tuning cache. An open domain gains those that are still valid."""

    def knobs(self, config: Any, operators: Set[str] | None, checked: bool) -> tuple[list[Knob], list[str]]:
        """The knobs, and notes for the user. `checked` says whether accuracy is checked."""
        catalogue = self._catalogue(config)
        options = catalogue.options if catalogue else {}
        offered = [*knobs.builder_knobs(config), *(route_knob(option, operators) for option in options.values())]
        known = {knob.name: self._widened(knob, options.get(knob.name)) for knob in offered}
        written = {
            knob.name: known[knob.name].replace(
                values=knob.values, default=knob.default, sweep_default=knob.sweep_default, prior=1.0
            )
            for knob in (self.expression.knobs(catalogue) if self.expression and catalogue else ())
        }
        asked = {*written, *self.named, *(name for pattern in self.include for name in _matching(pattern, known))}
        unsafe = {name for name, option in options.items() if is_unsafe(option)} - asked
        unchecked = set() if checked else {name for name, knob in known.items() if knob.numerics} - asked
        left_out = set(known) - asked if self.expression else unsafe | unchecked
        chosen = [knob for name, knob in known.items() if name not in left_out and name not in written]
        chosen += written.values()
        if not checked:
            self._refuse_numerics(chosen)
        return chosen, self._notes(catalogue, chosen, unsafe, unchecked)

    def _catalogue(self, config: Any) -> Catalogue | None:
        if catalogue := routes.catalogue_of(config):
            return catalogue
        if self.expression:
            raise routes.unsupported("a route expression")
        if name := next(filter(routes.is_route_knob, (*self.named, *self.include)), None):
            raise routes.unsupported(f"the knob {name}")
        return None

    def _widened(self, knob: Knob, option: Option | None) -> Knob:
        named = self.named.get(knob.name, ())
        if option:
            more: list[Value] = [option.value(str(value)) for value in named] if option.is_open else []
            for value in self.recalled.get(knob.name, ()):
                with suppress(InputError):
                    more.append(option.value(str(value)))
        else:
            more = knobs.further_values(knob.name, named)
        return knob.replace(values=dict.fromkeys((*knob.values, *more)))

    def _refuse_numerics(self, chosen: list[Knob]) -> None:
        if moving := [k.name for k in chosen if k.numerics and len(k.values) > 1 and k.name not in self.pinned]:
            raise InputError(
                f"{moving[0]} changes numerics, so it is searched only behind the accuracy check. Turn the check on, "
                "or fix the knob at one value."
            )

    def _notes(
        self, catalogue: Catalogue | None, chosen: list[Knob], unsafe: set[str], unchecked: set[str]
    ) -> list[str]:
        if catalogue is None:
            notes = [f"TensorRT {library.version()} has no build routes, so its builder settings are tuned."]
        elif self.expression:
            is_fixed = any(not term.varies for term in self.expression.terms)
            return ["The default route has the expression's fixed values too."] if is_fixed else []
        else:
            searched = sum(routes.is_route_knob(knob.name) for knob in chosen)
            notes = [f"The builder settings are joined by {counted(searched, 'knob')} of TensorRT's build routes."]
        if unsafe:
            notes.append(f"Left out as unsafe, unless --include names them: {' '.join(sorted(unsafe))}")
        if unchecked:
            notes.append(f"Left out because accuracy is not checked: {' '.join(sorted(unchecked))}")
        return notes


def _matching(pattern: str, known: Mapping[str, Knob]) -> list[str]:
    if names := [name for name in known if fnmatchcase(name, pattern)]:
        return names
    raise InputError(f"No knob matches --include {pattern!r}. {suggestion(pattern, known)}")
