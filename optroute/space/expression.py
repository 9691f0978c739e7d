"""Route expressions in trtexec's grammar: `-knob=value` is fixed, and `-knob=[a|b]` varies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.files import read_text
from optroute.space.catalogue import UNSET, Catalogue
from optroute.space.knob import Knob
from optroute.space.space import MAX_KNOBS, Route

# A list that is never closed ends before the next knob, so that the error points at one token.
_TOKEN = re.compile(r"(?:\[[^\[\]=]*\]|\S)+")
_FORM = "Write -knob=value or -knob=[a|b], with no space around the equals sign."
_LONGEST_SHOWN = 200


@dataclass(frozen=True)
class Term:
    name: str
    values: tuple[str, ...]
    varies: bool
    token: str
    place: str


@dataclass(frozen=True)
class Expression:
    terms: tuple[Term, ...]

    def __str__(self) -> str:
        return " ".join(
            f"{term.name}=[{'|'.join(term.values)}]" if term.varies else f"{term.name}={term.values[0]}"
            for term in self.terms
        )

    @classmethod
    def parse(cls, text: str, source: str = "the route expression") -> Expression:
        """Check the grammar. Names and values need a catalogue, and wait for `knobs`."""
        text = text.removeprefix("\ufeff")
        terms: dict[str, Term] = {}
        line, counted_to, has_lines = 1, 0, "\n" in text
        for token in _TOKEN.finditer(text):
            line, counted_to = line + text.count("\n", counted_to, token.start()), token.start()
            place = f"line {line} of {source}" if has_lines else f"character {token.start() + 1} of {source}"
            with _pointing_at(token[0], place):
                term = Term(*_parts(token[0]), token[0], place)
                if term.name in terms:
                    raise InputError(f"{term.name} is already named at {terms[term.name].place}. Name it once.")
                if len(terms) == MAX_KNOBS:
                    raise InputError(f"That is over the limit of {MAX_KNOBS:,} knobs. Leave some out.")
            terms[term.name] = term
        if not terms:
            raise InputError(f"{source[0].upper()}{source[1:]} is empty. Name at least one knob, as in -knob=[on|off].")
        return cls(tuple(terms.values()))

    @classmethod
    def read(cls, path: Path) -> Expression:
        return cls.parse(read_text(path, "route file"), f"the route file {path}")

    def knobs(self, catalogue: Catalogue) -> list[Knob]:
        """In the expression's order. A fixed knob has one value, and a list is joined by the default if it lacks it."""
        knobs = []
        for term in self.terms:
            with _pointing_at(term.token, term.place):
                option = catalogue[term.name]
                values = [option.value(text) for text in term.values]
                if twice := [value for value, count in Counter(values).items() if count > 1]:
                    raise InputError(f"{term.name} lists {twice[0]} twice. List each value once.")
                default = option.default if term.varies else values[0]
                knobs.append(
                    Knob(term.name, dict.fromkeys([*values, default]), default, sweep_default=default in values)
                )
        return knobs


def route_text(route: Route) -> str:
    """A route as TensorRT takes it."""
    return " ".join(f"{name}={value}" for name, value in route.items() if value != UNSET)


def route_of(text: str) -> dict[str, str]:
    """The reverse of `route_text`, for text that a program wrote."""
    return {name: value for name, _, value in (token.partition("=") for token in text.split())}


def _parts(token: str) -> tuple[str, tuple[str, ...], bool]:
    name, sign, value = token.partition("=")
    if token.startswith(("#", "//")):
        raise InputError("A route expression has no comments. Remove this one.")
    if not sign or not name.lstrip("-") or not value:
        raise InputError(_FORM)
    if not name.startswith("-"):
        raise InputError(f"A knob's name starts with a dash. Did you mean '-{name[:_LONGEST_SHOWN]}'?")
    if not re.search(r"[\[\]|]", value):
        return name, (value,), False
    if not (listed := re.fullmatch(r"\[([^\[\]]*)\]", value)):
        raise InputError("A list is one pair of brackets with nothing around it. Write it like -knob=[a|b].")
    values = tuple(item.strip() for item in listed[1].split("|") if item.strip())
    if not values:
        raise InputError("The list is empty. Give it at least one value.")
    if any("," in item or len(item.split()) > 1 for item in values):
        raise InputError("The values of a list are separated by bars. Write it like -knob=[a|b].")
    return name, values, True


@contextmanager
def _pointing_at(token: str, place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In '{' '.join(token[:_LONGEST_SHOWN].split())}', at {place}: {error}") from None
