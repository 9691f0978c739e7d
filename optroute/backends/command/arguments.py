"""From a route to the argument lists and environments of a study's commands."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from optroute.space import Knob, Route, Value

Step = Literal["build", "check", "run"]

FLAGS, ARTIFACT, VALUE = "{flags}", "{artifact}", "{value}"
_PLACEHOLDER = re.compile(r"\{artifact\}|\{knobs\.([^{}]+)\}")


def spelled(value: Value) -> str:
    """A value as TOML writes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def knobs_named_in(words: Iterable[str]) -> list[str]:
    return [match[1] for word in words for match in _PLACEHOLDER.finditer(word) if match[1]]


def has_placeholder(word: str) -> bool:
    return word == FLAGS or _PLACEHOLDER.search(word) is not None


@dataclass(frozen=True)
class Option:
    """A knob, and how its value reaches the commands."""

    knob: Knob
    flag: tuple[str, ...] = ()
    """The arguments of every value that `args` leaves out."""
    args: Mapping[str, Sequence[str]] = field(default_factory=dict)
    env: str | None = None
    only: Literal["build", "run"] | None = None
    """The check gets what the run gets."""

    def arguments(self, value: Value) -> list[str]:
        text = spelled(value)
        return [word.replace(VALUE, text) for word in self.args.get(text, self.flag)]

    def reaches(self, step: Step) -> bool:
        return self.only in (None, "build" if step == "build" else "run")


def compiler_option(knob: Knob, *flag: str, **args: Sequence[str]) -> Option:
    """An option of a ready-made space. Its default adds nothing, so the default route is the user's own command."""
    return Option(knob.replace(group="compiler"), flag, {**args, spelled(knob.default): ()}, only="build")


@dataclass(frozen=True)
class Commands:
    build: tuple[str, ...]
    run: tuple[str, ...]
    check: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def flags(self, step: Step, route: Route) -> list[str]:
        reaching = (option for option in self.options if option.reaches(step))
        return [word for option in reaching for word in option.arguments(route[option.knob.name])]

    def environment(self, step: Step, route: Route) -> dict[str, str]:
        """What is set on top of optroute's own environment."""
        reaching = (option for option in self.options if option.reaches(step))
        return {**self.env, **{option.env: spelled(route[option.knob.name]) for option in reaching if option.env}}

    def template(self, step: Step) -> tuple[str, ...]:
        return {"build": self.build, "check": self.check, "run": self.run}[step]

    def argv(self, step: Step, route: Route, artifact: str = ARTIFACT) -> list[str]:
        """Filled in one pass, so that a value which looks like a placeholder stays as it is."""

        def filled(word: str) -> list[str]:
            if word == FLAGS:
                return self.flags(step, route)
            return [_PLACEHOLDER.sub(lambda match: spelled(route[match[1]]) if match[1] else artifact, word)]

        return [argument for word in self.template(step) for argument in filled(word)]
