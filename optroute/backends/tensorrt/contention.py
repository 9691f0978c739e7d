"""Whether a kernel of another process is running. The GPU then alternates between the two in time slices.

An H100's slices last about 2 ms, which doubles a short engine's mean and leaves its median alone. A build that was
paused while its kernel ran may be such a process.
"""

from __future__ import annotations

import statistics
import time
from contextlib import ExitStack
from functools import partial

from optroute.backends.tensorrt import cuda
from optroute.backends.tensorrt.stream import Stream

_PROBES = 5
_LONGEST_IDLE_WAIT = 0.0005
"""In seconds. An idle H100 answers in 0.02 ms, and a time slice lasts over 2 ms."""


def is_gpu_busy() -> bool:
    with ExitStack() as stack:
        # Work that follows a copy can stay on the copy engine, which kernels do not hold up. So the stream is new.
        stream, buffer = Stream(), cuda.Buffer()
        stack.callback(stream.close)
        stack.callback(buffer.free)
        buffer.reserve(4)
        tiny_kernel = partial(cuda.call, "cuMemsetD32Async", buffer.device, 0, 1, stream.handle)
        waits = []
        for _ in range(_PROBES):
            time.sleep(_LONGEST_IDLE_WAIT)  # The GPU turns to the other process meanwhile.
            started = time.perf_counter()
            stream.time(tiny_kernel, 1)
            waits.append(time.perf_counter() - started)
    return statistics.median(waits) > _LONGEST_IDLE_WAIT
