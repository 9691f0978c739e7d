"""What `optroute doctor` tries of build routes. This runs in a worker."""

from __future__ import annotations

from contextlib import ExitStack

from optroute.backends.tensorrt import library
from optroute.families.build_routes.channel import channel_of
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.families.build_routes.variable import build_with_the_compiler
from optroute.text import counted


def try_a_route() -> str | None:
    """Set a build route and build with it. Says what was done, or None where there are no routes."""
    config = library.builder().create_builder_config()
    channel = channel_of(config)
    if (catalogue := channel.catalogue()) is None:
        return None
    knobs = [route_knob(option) for option in catalogue.options.values() if not is_unsafe(option)]
    changes = ({knob.name: value} for knob in knobs for value in knob.values if value != knob.default)
    text = channel.text_of(next(changes, {}))
    with ExitStack() as stack:
        channel.apply(config, stack, text, ())
        build_with_the_compiler(config)
    return f"tuner {catalogue.version}, {counted(len(catalogue.options), 'knob')}; built {text} through {channel.name}"
