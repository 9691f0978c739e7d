"""The worker's side of the channel: warm up, do jobs, and say how each went."""

from __future__ import annotations

import faulthandler
import gc
import os
import resource
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

from optroute.errors import Crashed, InputError, OptrouteError, OutOfMemory
from optroute.workers.blame import fault_of_disk, lacks_memory


def serve(descriptor: int) -> None:
    faulthandler.enable()
    channel = Connection(descriptor)
    try:
        warm_up, delay = channel.recv()
        time.sleep(delay)
        if warm_up:
            warm_up()
        gc.freeze()
        gc.enable()
        while True:  # The study ends the worker once it has no more use for it.
            _do_job(channel)
    except Exception as error:
        with suppress(OSError):
            channel.send(("raised", _sorted_by_blame(error)))


def _do_job(channel: Connection) -> None:
    call, kind = channel.recv()
    channel.send(("started", None))
    started, used = time.monotonic(), _cpu_seconds()
    value = call(partial(_exclusive, channel)) if kind == "measure" else call()
    cores = (_cpu_seconds() - used) / max(time.monotonic() - started, 0.1)
    channel.send(("done", (value, _peak_memory(), cores, used)))


@contextmanager
def _exclusive(channel: Connection) -> Iterator[None]:
    channel.send(("acquire_exclusive", None))
    channel.recv()
    yield
    channel.send(("release", None))


def _sorted_by_blame(error: Exception) -> OptrouteError:
    if isinstance(error, OptrouteError) and not isinstance(error, InputError):
        return error
    if sign := lacks_memory(error):  # A runtime that cannot load the model for this reason seems to refuse it.
        return OutOfMemory(f"the worker ran out of memory ({sign})")
    if isinstance(error, InputError):
        return error
    if fault := fault_of_disk(error):
        return fault
    traceback.print_exc()
    return Crashed(f"{type(error).__name__}: {error}")


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _peak_memory() -> int:
    return 1024 * sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
