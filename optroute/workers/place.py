"""Opening the devices that a study holds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import takewhile
from typing import Literal

from optroute.errors import InputError
from optroute.hardware.gpu import gpu_kind, visible_gpu
from optroute.workers.device import Device
from optroute.workers.local.device import LocalDevice
from optroute.workers.steps import on_each, seconds_left

Need = Literal["gpu", "cpu", "either"]
"""With `either`, a study holds the GPUs that the user names or the cluster has, and otherwise whole machines."""


@dataclass(frozen=True)
class Place:
    """Where the user wants a study to run: on these GPUs of this machine, or on the Ray cluster at this address."""

    devices: Sequence[str] = ()
    ray: str = ""

    def open(self, stack: ExitStack, need: Need, pause_builds: bool = False) -> list[Device]:
        """The devices are closed with `stack`."""
        if self.ray and self.devices:
            raise InputError(
                "--devices names GPUs of this machine, and --ray takes those of a cluster. Give one of them."
            )
        if need == "cpu" and self.devices:
            raise InputError("--devices names GPUs, but the backend ONNX Runtime runs on the CPU. Leave out --devices.")
        if self.ray:
            devices = _on_cluster(stack, self.ray, need, pause_builds)
        else:
            gpus: list[str | None] = [*_visible(self.devices)] or [visible_gpu() if need == "gpu" else None]
            devices = [stack.enter_context(closing(LocalDevice(gpu, pause_builds, siblings=len(gpus)))) for gpu in gpus]
        if self.devices or (len(devices) > 1 and "/gpu:" in devices[0].name):
            _check_kinds(devices)
        return devices


def _on_cluster(stack: ExitStack, address: str, need: Need, pause_builds: bool) -> list[Device]:
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray, which is not installed. Run: pip install 'optroute[ray]'")
    from optroute.workers.ray.cluster import cluster_devices

    return cluster_devices(stack, address, need != "cpu", pause_builds, seconds_left())


def _check_kinds(devices: list[Device]) -> None:
    kinds = on_each(devices, gpu_kind, "looking for the GPUs")
    if absent := [device.name for device, kind in zip(devices, kinds, strict=True) if kind == ""]:
        raise InputError(f"The driver finds no {absent[0]}. `nvidia-smi -L` lists the GPUs that --devices can name.")
    if len(set(filter(None, kinds))) > 1:
        found = ", ".join(f"{device.name} is {kind}" for device, kind in zip(devices, kinds, strict=True))
        raise InputError(f"Timings from different kinds of GPU cannot be compared: {found}. Use GPUs of one kind.")


def _visible(wanted: Sequence[str]) -> list[str]:
    """What `CUDA_VISIBLE_DEVICES` must say for a worker to see only that GPU."""
    numbers = [int(name) for name in wanted if name.isdecimal()]
    if len(set(numbers)) < len(wanted):
        raise InputError(f"Cannot read --devices {','.join(wanted)}. Give the number of each GPU once, like 0,1.")
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(map(str, numbers))
    # CUDA reads the list only as far as its first invalid entry.
    visible = list(takewhile(lambda name: name and not name.startswith("-"), map(str.strip, variable.split(","))))
    if beyond := [number for number in numbers if number >= len(visible)]:
        raise InputError(
            f"There is no GPU {beyond[0]}: CUDA_VISIBLE_DEVICES={variable} shows {len(visible)}. "
            "In --devices, 0 is the first GPU of that list."
        )
    return [visible[number] for number in numbers]
