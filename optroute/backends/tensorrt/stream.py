"""A CUDA stream that can capture work as a graph and time it with events."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from optroute.backends.tensorrt import cuda
from optroute.errors import RouteFailed


class Stream:
    def __init__(self) -> None:
        self._events: list[Any] = []
        self.handle = cuda.call("cuStreamCreate", cuda.driver().CUstream_flags.CU_STREAM_NON_BLOCKING.value)

    def wait(self) -> None:
        cuda.call("cuStreamSynchronize", self.handle)

    def events(self, count: int) -> list[Any]:
        """They are the stream's own, and each call gives the same ones again."""
        self._events += [cuda.call("cuEventCreate", 0) for _ in range(count - len(self._events))]
        return self._events[:count]

    def time(self, work: Callable[[], object], runs: int) -> list[float]:
        """The milliseconds of each run."""
        return time_together({self: work}, runs)[0]

    def capture(self, work: Callable[[], object]) -> Any | None:
        """The work as a graph ready to launch, or None if it cannot be captured."""
        with self.captured(work) as graph, suppress(RouteFailed):
            return None if graph is None else cuda.call("cuGraphInstantiate", graph, 0)
        return None

    @contextmanager
    def captured(self, work: Callable[[], object]) -> Iterator[Any | None]:
        """The work as a graph that can still be changed, or None if it cannot be captured."""
        driver, enqueued = cuda.driver(), False
        cuda.call("cuStreamBeginCapture", self.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            with suppress(RouteFailed):
                work()
                enqueued = True
        finally:
            status, graph = driver.cuStreamEndCapture(self.handle)
        has_ended = status == driver.CUresult.CUDA_SUCCESS
        try:
            yield graph if enqueued and has_ended else None
        finally:
            if has_ended:
                driver.cuGraphDestroy(graph)

    def close(self) -> None:
        for event in self._events:
            cuda.driver().cuEventDestroy(event)
        cuda.driver().cuStreamDestroy(self.handle)


def time_together(works: Mapping[Stream, Callable[[], object]], runs: int) -> tuple[list[float], float]:
    """The milliseconds of each run on each stream, and those from the first start to the last end.

    One thread queues the runs back to back, a stream at a time, so the GPU does not wait for Python.
    """
    events = {stream: stream.events(runs + 1) for stream in works}
    for run in range(runs):
        for stream, work in works.items():
            if not run:
                cuda.call("cuEventRecord", events[stream][0], stream.handle)
            work()
            cuda.call("cuEventRecord", events[stream][run + 1], stream.handle)
    for stream in works:
        stream.wait()
    between, first = partial(cuda.call, "cuEventElapsedTime"), next(iter(events.values()))[0]
    each = [between(*ends) for own in events.values() for ends in pairwise(own)]
    return each, max(between(first, own[-1]) for own in events.values())
