"""How a build route reaches TensorRT: through its builder configuration, from 11.1 on and on Linux."""

from __future__ import annotations

from typing import Any

from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed, InputError
from optroute.space import Route
from optroute.space.catalogue import Catalogue
from optroute.space.expression import route_of, route_text


def is_route_knob(name: str) -> bool:
    """They keep the dash that the catalogue gives them, and no other knob has one."""
    return name.startswith("-")


def catalogue_of(config: Any) -> Catalogue | None:
    """None where routes are not supported. RTX and Windows have the attribute, and leave it empty."""
    text = (getattr(config, "all_build_routes", None) or "").strip()
    found = Catalogue.parse(text, f"The catalogue of TensorRT {library.version()}", strict=False) if text else None
    return found if found and found.options else None


def installed_catalogue() -> Catalogue | None:
    return catalogue_of(library.builder().create_builder_config())


def unsupported(asked: str, version: str | None = None) -> InputError:
    return InputError(
        f"TensorRT {version or library.version()} has no build routes, and {asked} needs them. Install TensorRT 11.1 "
        "or later on Linux, or leave that out and tune the builder settings."
    )


def apply_route(config: Any, route: Route) -> str:
    """Set the route knobs that differ from TensorRT's defaults, and read them back. Gives the text that was set."""
    wanted = {name: str(value) for name, value in route.items() if is_route_knob(name)}
    if not wanted:
        return ""
    if (catalogue := catalogue_of(config)) is None:
        raise unsupported(next(iter(wanted)))
    try:
        changed = {
            name: text for name, text in wanted.items() if catalogue[name].value(text) != catalogue[name].default
        }
    except InputError as error:
        raise BuildFailed(str(error)) from error
    if not changed:
        return ""
    # The setter raises nothing when TensorRT refuses a route, so both the read-back and the log are asked.
    library.take_errors()
    config.build_route = route_text(changed)
    kept = route_of(config.build_route or "")
    if dropped := {name: text for name, text in changed.items() if kept.get(name) != text}:
        raise library.failure(BuildFailed, f"TensorRT dropped {route_text(dropped)} from the build route")
    if complaint := library.take_errors():
        raise BuildFailed(f"TensorRT refused the build route: {complaint}")
    return route_text(changed)
