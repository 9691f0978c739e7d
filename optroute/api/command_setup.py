"""Setting up a command study."""

from __future__ import annotations

import json
from contextlib import ExitStack

from optroute.api.devices import open_devices
from optroute.api.settings import Settings
from optroute.api.setup import Setup, describe, space_identity
from optroute.backends.command.backend import CommandBackend
from optroute.space import Knob, Space
from optroute.study.events import Listener


def set_up_command(stack: ExitStack, settings: Settings, listener: Listener, runs: bool = True) -> Setup:
    assert settings.command and settings.study_file
    command = settings.command
    space = Space(Knob(name, knob.values, knob.default) for name, knob in settings.knobs.items())
    flags = {name: knob.flag for name, knob in settings.knobs.items()}
    backend = CommandBackend(
        settings.study_file.parent, tuple(command.build), tuple(command.run), tuple(command.check), space, flags
    )
    devices = open_devices(stack, settings, "either")
    identity = {"commands": json.dumps([command.model_dump(), flags]), "knobs": space_identity(space)}
    return Setup(backend, devices, describe(backend, devices), identity, {})
