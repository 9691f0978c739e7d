"""How a build route reaches TensorRT: through its builder configuration where that works, or else the variable."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed, InputError
from optroute.families.build_routes import variable
from optroute.families.build_routes.public import public_knobs
from optroute.space import Route
from optroute.space.catalogue import Catalogue
from optroute.space.expression import route_of, route_text


class Channel(ABC):
    name: str

    def __init__(self, known: Catalogue) -> None:
        self._known = known
        """Every knob that a route may name, whether or not this TensorRT takes it."""

    @abstractmethod
    def catalogue(self) -> Catalogue | None:
        """The knobs that this TensorRT takes, or None where it takes no routes."""

    @abstractmethod
    def apply(self, config: Any, until_built: ExitStack, text: str, fixed: Sequence[str]) -> dict[str, Any]:
        """Have the build take the route beside the user's own tokens. Gives how to do the same without optroute."""

    def text_of(self, route: Route) -> str:
        """The route knobs that differ from TensorRT's defaults."""
        wanted = {name: str(value) for name, value in route.items() if is_route_knob(name)}
        known = self._known
        try:
            return route_text({k: text for k, text in wanted.items() if known[k].value(text) != known[k].default})
        except InputError as error:
            raise BuildFailed(str(error)) from error


class Attribute(Channel):
    """The builder configuration's own attribute, which TensorRT has on Linux from 11.1 on."""

    name = "IBuilderConfig.build_route"

    def catalogue(self) -> Catalogue:
        return self._known

    def apply(self, config: Any, until_built: ExitStack, text: str, fixed: Sequence[str]) -> dict[str, Any]:
        details = _with_fixed_tokens_only(until_built, fixed)
        if not text:
            return details
        # The setter raises nothing when TensorRT refuses a route, so both the read-back and the log are asked.
        library.take_errors()
        config.build_route = text
        kept = route_of(config.build_route or "")
        if dropped := {name: value for name, value in route_of(text).items() if kept.get(name) != value}:
            raise library.failure(BuildFailed, f"TensorRT dropped {route_text(dropped)} from the build route")
        if complaint := library.take_errors():
            raise BuildFailed(f"TensorRT refused the build route: {complaint}")
        python = [*details["python"], f"config.build_route = {text!r}"]
        return {**details, "trtexec": f"--setBuildRoute={shlex.quote(text)}", "python": python}


class Variable(Channel):
    name = f"the environment variable {variable.NAME}, which NVIDIA does not document"

    def catalogue(self) -> Catalogue | None:
        options = {name: self._known[name] for name in variable.accepted_names()}
        return Catalogue(f"TensorRT {library.version()}", options) if options else None

    def apply(self, config: Any, until_built: ExitStack, text: str, fixed: Sequence[str]) -> dict[str, Any]:
        if not text:
            return _with_fixed_tokens_only(until_built, fixed)
        until_built.enter_context(variable.applied(text, fixed))
        return _recipe([*fixed, text])


def channel_of(config: Any) -> Channel:
    """RTX and Windows have the attributes, and leave them empty."""
    text = (getattr(config, "all_build_routes", None) or "").strip()
    found = Catalogue.parse(text, f"The catalogue of TensorRT {library.version()}", strict=False) if text else None
    if found and found.options:
        return Attribute(found)
    return Variable(Catalogue("", {name: knob.option for name, knob in public_knobs().items()}))


def installed_catalogue() -> Catalogue | None:
    return channel_of(library.builder().create_builder_config()).catalogue()


def is_route_knob(name: str) -> bool:
    """Whether a knob is a build route's. Those keep the catalogue's dash, and no other knob has one."""
    return name.startswith("-")


def unsupported(asked: str, version: str | None = None) -> InputError:
    return InputError(
        f"TensorRT {version or library.version()} takes no build routes, and {asked} needs them. Install TensorRT 11.1 "
        "or later on Linux, or leave that out and tune the builder settings."
    )


def _with_fixed_tokens_only(until_built: ExitStack, fixed: Sequence[str]) -> dict[str, Any]:
    if fixed:  # A worker on another machine has not inherited them.
        until_built.enter_context(variable.holding(fixed))
    return _recipe(fixed)


def _recipe(tokens: Sequence[str]) -> dict[str, Any]:
    if not (value := " ".join(tokens)):
        return {"trtexec": None, "python": []}
    python = ["import os", f"os.environ[{variable.NAME!r}] = {value!r}"]
    return {"trtexec": None, "python": python, "build_environment": {variable.NAME: value}}
