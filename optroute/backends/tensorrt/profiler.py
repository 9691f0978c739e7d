"""An engine's time by layer, or by kernel where TensorRT does not look inside a fused region."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from optroute.backends.layers import Layer, profiled_runs, typical_run
from optroute.backends.tensorrt import cuda, library
from optroute.backends.tensorrt.stream import Stream
from optroute.errors import OptrouteError

_REGION = "Fused region"
_WHOLE_RUNS = 3
# TensorRT gives a layer's type only if the engine was built to keep it, which would change what is timed. So the
# kind is read from the name, and the first pattern that matches decides.
_KINDS = {
    "Copy": r"^Reformatting|^mem(cpy|set)$|(?i:copy|permutation)\w*Kernel",
    _REGION: r"^\{ForeignNode",
    "Attention": r"^\w*mha_v\d|^_?f?mha\w*$",
    "Softmax": r"SubExp|ExpSum|(?i:softmax)",
    "Convolution": r"Conv(?!ert)|fprop|(?<![a-z])conv(?!ert)",
    "Matrix product": r"MatMul|Einsum|(?i:gem[mv])|^__myl_Fc",
    "Pointwise or reduction": r"^PWN|^__myl_|(?i:pointwise)",
}


def kind_of(name: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name)), "Other")


def time_layers(context: Any, stream: Stream, enqueue: Callable[[], None]) -> Sequence[Layer]:
    """The context must have run at its shapes. It keeps the profiler, so it is of no use for timing afterwards."""
    kernels: Sequence[Layer] = ()
    with suppress(OptrouteError):  # They come first, since a context with a profiler cannot be captured.
        kernels = _by_kernel(stream, enqueue)
    layers = _by_layer(context, stream, enqueue)
    in_regions = sum(layer.milliseconds for layer in layers if layer.kind == _REGION)
    return kernels if kernels and 2 * in_regions >= sum(layer.milliseconds for layer in layers) else layers


def _by_layer(context: Any, stream: Stream, enqueue: Callable[[], None]) -> Sequence[Layer]:
    runs: list[list[Layer]] = []

    class Profiler(library.tensorrt().IProfiler):  # type: ignore[misc]
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            runs[-1].append(Layer(layer_name, kind_of(layer_name), ms))

    context.profiler = Profiler()
    for _ in profiled_runs():
        runs.append([])
        enqueue()
        stream.wait()
    return typical_run(runs)


def _by_kernel(stream: Stream, enqueue: Callable[[], None]) -> Sequence[Layer]:
    """Capture a CUDA graph, and run its nodes one after another with an event between each two."""
    driver = cuda.driver()
    with stream.captured(enqueue) as graph, ExitStack() as stack:
        if graph is None:
            return ()
        nodes = cuda.call("cuGraphGetNodes", graph, driver.cuGraphGetNodes(graph)[-1])
        names, whole = list(map(_name_of, nodes)), _milliseconds_of(graph, stream)
        events = stream.events(len(nodes) + 1)
        # In CUDA 12, only the second version takes the edges' data. In 13 that one has the plain name.
        add_edge = "cuGraphAddDependencies" + ("_v2" if hasattr(driver, "cuGraphAddDependencies_v2") else "")
        mark = cuda.call("cuGraphAddEventRecordNode", graph, None, 0, events[0])
        for node, event in zip(nodes, events[1:], strict=True):
            cuda.call(add_edge, graph, [mark], [node], [driver.CUgraphEdgeData()], 1)
            mark = cuda.call("cuGraphAddEventRecordNode", graph, [node], 1, event)
        marked = cuda.call("cuGraphInstantiate", graph, 0)
        stack.callback(driver.cuGraphExecDestroy, marked)
        runs = []
        for _ in profiled_runs():
            cuda.call("cuGraphLaunch", marked, stream.handle)
            stream.wait()
            times = (cuda.call("cuEventElapsedTime", start, end) for start, end in pairwise(events))
            runs.append([Layer(name, kind_of(name), ms) for name, ms in zip(names, times, strict=True)])
    # Each event adds about 6 microseconds, which is more than many kernels take. They share the excess equally.
    kernels = typical_run(runs)
    excess = max(0.0, sum(kernel.milliseconds for kernel in kernels) - whole) / max(1, len(kernels))
    return [kernel._replace(milliseconds=max(0.0, kernel.milliseconds - excess)) for kernel in kernels]


def _milliseconds_of(graph: Any, stream: Stream) -> float:
    launchable = cuda.call("cuGraphInstantiate", graph, 0)
    try:
        launch = partial(cuda.call, "cuGraphLaunch", launchable, stream.handle)
        return statistics.median(stream.time(launch, _WHOLE_RUNS))
    finally:
        cuda.driver().cuGraphExecDestroy(launchable)


def _name_of(node: Any) -> str:
    """A kernel's name takes a driver of CUDA 12.3 or later."""
    kind = cuda.call("cuGraphNodeGetType", node).name.removeprefix("CU_GRAPH_NODE_TYPE_").lower()
    if kind != "kernel":
        return kind
    launch = cuda.call("cuGraphKernelNodeGetParams", node)
    name = cuda.call("cuFuncGetName", launch.func) if int(launch.func) else cuda.call("cuKernelGetName", launch.kern)
    return name.decode(errors="replace")
