"""A CUDA stream that can capture work as a graph and time it with events."""

from __future__ import annotations

from collections.abc import Callable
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

    def time(self, work: Callable[[], object], runs: int) -> list[float]:
        """The milliseconds of each run. Runs are queued back to back, so the GPU does not wait for Python."""
        self._events += [cuda.call("cuEventCreate", 0) for _ in range(runs + 1 - len(self._events))]
        events = self._events[: runs + 1]
        cuda.call("cuEventRecord", events[0], self.handle)
        for event in events[1:]:
            work()
            cuda.call("cuEventRecord", event, self.handle)
        self.wait()
        return [cuda.call("cuEventElapsedTime", start, end) for start, end in pairwise(events)]

    def capture(self, work: Callable[[], object]) -> Any | None:
        """The work as a graph ready to launch, or None if it cannot be captured."""
        driver = cuda.driver()
        cuda.call("cuStreamBeginCapture", self.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            work()
            enqueued = True
        except RouteFailed:
            enqueued = False
        status, graph = driver.cuStreamEndCapture(self.handle)
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        try:
            return cuda.call("cuGraphInstantiate", graph, 0) if enqueued else None
        except RouteFailed:
            return None
        finally:
            driver.cuGraphDestroy(graph)

    def close(self) -> None:
        for event in self._events:
            cuda.driver().cuEventDestroy(event)
        cuda.driver().cuStreamDestroy(self.handle)
