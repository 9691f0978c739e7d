"""Which backend runs a model here, and why."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from optroute.backends import MODEL_BACKENDS, model_backend
from optroute.backends.model import ModelBackend, Probe
from optroute.errors import InputError, MachineFault
from optroute.hardware.gpu import has_driver
from optroute.workers.device import Device
from optroute.workers.place import Place
from optroute.workers.steps import in_worker


@dataclass(frozen=True)
class Choice:
    backend: type[ModelBackend]
    reason: str
    devices: list[Device]
    leaves_gpu_unused: bool = False

    def __str__(self) -> str:
        return f"Backend: {self.backend.name}, {f'because {self.reason}' if self.reason else 'on the CPU'}."


def probe(backend: type[ModelBackend], device: Device, then_builders: int = 0) -> Probe:
    """A builder takes seconds to start on a GPU, so those that are needed next start beside the probe's."""
    if then_builders and has_driver():
        device.keep_ready("build", partial(backend.warm_up, True), 1 + then_builders)
    try:
        return in_worker(device, backend.probe, f"starting {backend.title}")
    except MachineFault as fault:
        return Probe(None, None, str(fault))


def choose_backend(stack: ExitStack, asked: str | None, place: Place, runs: bool = True) -> Choice:
    """Without `runs`, a backend that was asked for need only build."""
    reason, has_gpu = "", False
    for backend in map(model_backend, [asked] if asked else MODEL_BACKENDS):
        if not backend.on_gpu:
            return Choice(backend, reason, place.open(stack, "cpu"), has_gpu)
        with ExitStack() as attempt:
            gpus = place.open(attempt, "gpu", pause_builds=True)
            found = probe(backend, gpus[0], then_builders=1 + runs)
            if found.obstacle is None or (asked and found.builds and not runs):
                stack.push(attempt.pop_all())
                where = f"runs on {found.gpu}" if found.obstacle is None else "is installed"
                return Choice(backend, f"{backend.title} {found.version} {where}", gpus)
        obstacle = found.obstacle.rstrip(".")
        if place.devices:
            break
        has_gpu = found.gpu is not None
        cause = f"{backend.title} cannot use the GPU" if has_gpu else "there is no usable GPU"
        reason = f"{cause}: {obstacle}"
    fallback = next(name for name in MODEL_BACKENDS if not model_backend(name).on_gpu)
    raise InputError(
        f"{backend.title} cannot run here: {obstacle}.\n"
        f"`optroute doctor` checks the installation. To tune on the CPU instead, give --backend {fallback}."
    )
