"""Running the steps of a set-up in workers, within the time that the study has."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from threading import Event
from typing import Any

from optroute.errors import InputError, MachineFault, RouteFailed, TimedOut
from optroute.workers.blame import lack_of_memory, lacks_memory
from optroute.workers.device import Device, Job
from optroute.workers.local.device import LocalDevice
from optroute.workers.tracker import step, telling_progress

_SET_UP_SECONDS = 1800
_GRACE_SECONDS = 3
_ends = ContextVar("ends", default=math.inf)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Bound the steps of a set-up that run inside this, taken together."""
    token = _ends.set(time.monotonic() + seconds + _GRACE_SECONDS)
    try:
        yield
    finally:
        _ends.reset(token)


def seconds_left() -> float:
    return _ends.get() - time.monotonic()


def require_time(doing: str) -> None:
    """For a long step that runs in this process."""
    if seconds_left() <= 0:
        raise _out_of_time(doing)


def _out_of_time(doing: str) -> InputError:
    return InputError(
        f"The time given is too small: it ran out while {doing}, before any build. "
        "Give --budget or --deadline at least ten times as much, and no less than 2m."
    )


def in_worker(device: Device, call: Callable[[], Any], doing: str, cancel: Event | None = None) -> Any:
    """Run a step of the set-up. There is no route yet to blame for a crash."""
    left = seconds_left()
    try:
        with step(doing):
            return device.run(Job(call, timeout=min(_SET_UP_SECONDS, left)), cancel).value
    except RouteFailed as failure:
        if isinstance(failure, TimedOut) and left < _SET_UP_SECONDS:
            raise _out_of_time(doing) from failure
        if lacks_memory(failure):
            raise lack_of_memory(f"while {doing}, {failure}") from failure
        log = f"\n{failure.log.strip()}" if failure.log.strip() else ""
        raise MachineFault(f"While {doing}, {failure}. `optroute doctor` may say why.{log}") from failure


def on_this_host(call: Callable[[], Any], doing: str) -> Any:
    """Run a step that needs only a CPU, wherever the study's devices are."""
    with closing(LocalDevice()) as host:
        return in_worker(host, telling_progress(call), doing)


def in_this_process(call: Callable[[], Any], doing: str) -> Any:
    with step(doing):
        return telling_progress(call)()


def on_each(devices: Sequence[Device], call: Callable[[], Any], doing: str) -> list[Any]:
    cancel = Event()
    with ThreadPoolExecutor(len(devices)) as threads:
        try:
            asked = [threads.submit(copy_context().run, in_worker, device, call, doing, cancel) for device in devices]
            return [answer.result() for answer in asked]
        finally:
            cancel.set()
