"""A backend on its devices, ready to build."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

from optroute.backends.base import Backend, Description
from optroute.errors import InputError, MachineFault, RouteFailed
from optroute.files import digest
from optroute.space import Space
from optroute.study.identity import differences
from optroute.workers.device import Device, Job

_SET_UP_SECONDS = 1800


@dataclass(frozen=True)
class Setup:
    backend: Backend
    devices: Sequence[Device]
    description: Description
    identity: dict[str, str]
    """What must stay the same for the study to be resumed, besides the description's own."""
    context: dict[str, Any]
    """Sections for the record."""


def in_worker(device: Device, call: Callable[[], Any], doing: str, cancel: Event | None = None) -> Any:
    """Run a step of the set-up. There is no route yet to blame for a crash."""
    try:
        return device.run(Job(call, timeout=_SET_UP_SECONDS), cancel).value
    except RouteFailed as failure:
        log = f"\n{failure.log.strip()}" if failure.log.strip() else ""
        raise MachineFault(f"While {doing}, {failure}. `optroute doctor` may say why.{log}") from failure


def on_each(devices: Sequence[Device], call: Callable[[], Any], doing: str) -> list[Any]:
    cancel = Event()
    with ThreadPoolExecutor(len(devices)) as threads:
        try:
            return list(threads.map(partial(in_worker, call=call, doing=doing, cancel=cancel), devices))
        finally:
            cancel.set()


def describe(backend: Backend, devices: Sequence[Device]) -> Description:
    first, *others = on_each(devices, backend.describe, f"starting {backend.name}")
    for device, other in zip(devices[1:], others, strict=True):
        if changed := differences(first.identity, other.identity):
            raise InputError(
                f"Timings on unlike devices do not compare: {devices[0].name} has {first.identity.get(changed[0])}, "
                f"and {device.name} has {other.identity.get(changed[0])}. Use devices of one kind."
            )
    return first


def space_identity(space: Space) -> str:
    return digest([[(knob.name, knob.values, knob.default) for knob in space], space.forbid])
