"""A CUDA stream that can capture work as a graph and time it with events."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
        """The milliseconds of each run. Runs are queued back to back, so the GPU does not wait for Python."""
        events = self.events(runs + 1)
        cuda.call("cuEventRecord", events[0], self.handle)
        for event in events[1:]:
            work()
            cuda.call("cuEventRecord", event, self.handle)
        self.wait()
        return [cuda.call("cuEventElapsedTime", start, end) for start, end in pairwise(events)]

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
