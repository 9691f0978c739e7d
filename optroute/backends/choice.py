"""Which backend runs a model here and why, and that backend with its families of knobs."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from optroute import families
from optroute.accuracy.gate import AccuracyGate
from optroute.backends import MODEL_BACKENDS, model_backend
from optroute.backends.family import KnobFamily
from optroute.backends.model import ModelBackend, Probe
from optroute.backends.selection import Selection
from optroute.errors import InputError, MachineFault
from optroute.hardware.gpu import has_driver
from optroute.settings import MODEL_SECTIONS, Settings, flag_of
from optroute.space import Route, Space, Value
from optroute.study.events import Listener
from optroute.study.tuning_cache import cached_routes
from optroute.workers.device import Device
from optroute.workers.place import open_devices
from optroute.workers.steps import in_worker
from optroute.workload.types import Workload


@dataclass(frozen=True)
class Choice:
    backend: type[ModelBackend]
    reason: str
    devices: list[Device]
    leaves_gpu_unused: bool = False


def choose_backend(stack: ExitStack, settings: Settings, listener: Listener, runs: bool = True) -> Choice:
    """Without `runs`, a backend that was asked for need only build."""
    choice = _choose(stack, settings, runs)
    tell = listener.warn if choice.leaves_gpu_unused else listener.note
    tell(f"Backend: {choice.backend.name}, {f'because {choice.reason}' if choice.reason else 'on the CPU'}.")
    return choice


def probe(backend: type[ModelBackend], device: Device, then_builders: int = 0) -> Probe:
    """A builder takes seconds to start on a GPU, so those that are needed next start beside the probe's."""
    if then_builders and has_driver():
        device.keep_ready("build", partial(backend.warm_up, True), 1 + then_builders)
    try:
        return in_worker(device, backend.probe, f"starting {backend.title}")
    except MachineFault as fault:
        return Probe(None, None, str(fault))


def make_backend(
    backend: type[ModelBackend], settings: Settings, workload: Workload, gate: AccuracyGate | None
) -> ModelBackend:
    for section in MODEL_SECTIONS:
        if section.only_for not in ("", backend.name):
            _refuse(settings.given([section]), section.title, backend.title)
    timing = backend.timing_for(workload, settings.timing_options())
    own, selection = _families(backend, settings, workload), _selection(settings, gate is not None)
    return backend(workload, gate, timing, own, selection, tuple(settings.plugins))


def space_without_model(choice: Choice, settings: Settings, listener: Listener) -> Space:
    backend = choice.backend
    call = partial(backend.declare, _families(backend, settings, None), _selection(settings, True))
    description = in_worker(choice.devices[0], call, f"listing {backend.title}'s knobs")
    for note in description.notes:
        listener.note(note)
    return description.space


def _choose(stack: ExitStack, settings: Settings, runs: bool) -> Choice:
    reason, has_gpu = "", False
    for backend in map(model_backend, [settings.backend] if settings.backend else MODEL_BACKENDS):
        if not backend.on_gpu:
            return Choice(backend, reason, open_devices(stack, settings, "cpu"), has_gpu)
        with ExitStack() as attempt:
            gpus = open_devices(attempt, settings, "gpu", pause_builds=True)
            found = probe(backend, gpus[0], then_builders=1 + runs)
            if found.obstacle is None or (settings.backend and found.builds and not runs):
                stack.push(attempt.pop_all())
                where = f"runs on {found.gpu}" if found.obstacle is None else "is installed"
                return Choice(backend, f"{backend.title} {found.version} {where}", gpus)
        obstacle = found.obstacle.rstrip(".")
        if settings.devices:
            break
        has_gpu = found.gpu is not None
        cause = f"{backend.title} cannot use the GPU" if has_gpu else "there is no usable GPU"
        reason = f"{cause}: {obstacle}"
    fallback = next(name for name in MODEL_BACKENDS if not model_backend(name).on_gpu)
    raise InputError(
        f"{backend.title} cannot run here: {obstacle}.\n"
        f"`optroute doctor` checks the installation. To tune on the CPU instead, give --backend {fallback}."
    )


def _refuse(given: dict[str, Any], owner: str, backend: str) -> None:
    """Every backend runs a model in FP32 unasked, so asking for that is no mistake."""
    if names := [name for name, value in given.items() if value and value != ["fp32"]]:
        cure = "give a model of that precision instead" if names[0] == "precision" else f"tune where {owner} runs"
        raise InputError(f"{flag_of(names[0])} is for {owner}, and the backend is {backend}. Leave it out, or {cure}.")


def _families(backend: type[ModelBackend], settings: Settings, workload: Workload | None) -> tuple[KnobFamily, ...]:
    return tuple(
        each.from_settings(settings, workload) for each in families.registered() if backend.name in each.backends
    )


def _selection(settings: Settings, checks_accuracy: bool) -> Selection:
    named, cached = _values_in([settings.pin, *settings.first]), _values_in(cached_routes(settings.from_))
    return Selection(tuple(settings.include), named, frozenset(settings.pin), cached, checks_accuracy)


def _values_in(routes: Iterable[Route]) -> dict[str, tuple[Value, ...]]:
    values: dict[str, tuple[Value, ...]] = {}
    for name, value in dict.fromkeys(item for route in routes for item in route.items()):
        values[name] = (*values.get(name, ()), value)
    return values
