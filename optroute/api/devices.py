"""From the settings to the devices that a study holds."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from typing import Literal

from optroute.api.settings.devices import DeviceSettings
from optroute.errors import InputError
from optroute.workers.device import Device
from optroute.workers.local import LocalDevice

Need = Literal["gpu", "cpu", "either"]
"""With `either`, a study holds the GPUs that the user names, and otherwise the machine as one device."""


def open_devices(stack: ExitStack, settings: DeviceSettings, need: Need, pause_builds: bool = False) -> list[Device]:
    """The devices are closed with `stack`."""
    if need == "cpu" and settings.devices:
        raise InputError("--devices names GPUs, and ONNX Runtime runs on the CPU. Leave it out.")
    gpus: list[str | None] = [*_visible(settings.devices)] or [_first_visible() if need == "gpu" else None]
    return [stack.enter_context(closing(LocalDevice(gpu, pause_builds, siblings=len(gpus)))) for gpu in gpus]


def _first_visible() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()


def _visible(wanted: list[str]) -> list[str]:
    """What `CUDA_VISIBLE_DEVICES` must say for a worker to see only that GPU."""
    if not all(name.isdecimal() for name in wanted) or len(set(map(int, wanted))) < len(wanted):
        raise InputError(f"Cannot read --devices {','.join(wanted)}. Give different GPU numbers, like 0,1.")
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return wanted
    visible = [name.strip() for name in variable.split(",") if name.strip()]
    if beyond := [name for name in wanted if int(name) >= len(visible)]:
        raise InputError(
            f"There is no GPU {beyond[0]}: CUDA_VISIBLE_DEVICES={variable} shows {len(visible)}. "
            "Count within it, from 0."
        )
    return [visible[int(name)] for name in wanted]
