"""Which backend runs a model here, and why."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

from optroute.assembly.devices import open_devices
from optroute.assembly.setup import in_worker
from optroute.backends.tensorrt.probe import Probe, probe
from optroute.errors import InputError, MachineFault
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.workers.device import Device


@dataclass(frozen=True)
class Choice:
    backend: str
    reason: str
    devices: list[Device]


def choose_backend(stack: ExitStack, settings: Settings, listener: Listener, runs: bool = True) -> Choice:
    """Without `runs`, a TensorRT that was asked for need only build."""
    choice = _choose(stack, settings, runs)
    listener.note(f"Backend: {choice.backend}, because {choice.reason}.")
    return choice


def _choose(stack: ExitStack, settings: Settings, runs: bool) -> Choice:
    if settings.backend == "onnxruntime":
        return Choice("onnxruntime", "it was asked for", open_devices(stack, settings, "cpu"))
    with ExitStack() as attempt:
        gpus = open_devices(attempt, settings, "gpu", pause_builds=True)
        found = probe_tensorrt(gpus[0])
        if found.obstacle is None or (settings.backend and found.version and not runs):
            stack.push(attempt.pop_all())
            return Choice(
                "tensorrt", f"TensorRT {found.version} {'runs on ' + found.gpu if found.gpu else 'is installed'}", gpus
            )
    obstacle = found.obstacle.rstrip(".")
    if settings.backend or settings.devices:
        raise InputError(f"TensorRT cannot run here: {obstacle}. See `optroute doctor`, or use --backend onnxruntime.")
    return Choice("onnxruntime", f"there is no usable GPU ({obstacle})", open_devices(stack, settings, "cpu"))


def probe_tensorrt(device: Device) -> Probe:
    try:
        return in_worker(device, probe, "starting TensorRT")
    except MachineFault as fault:
        return Probe(None, None, str(fault))
