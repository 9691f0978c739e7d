"""One engine on the GPU."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Tensors
from optroute.backends.layers import Layer
from optroute.backends.model import Runner, Timer
from optroute.backends.tensorrt import cuda, library, profiler
from optroute.backends.tensorrt.binding import Binding
from optroute.backends.tensorrt.contention import is_gpu_busy
from optroute.backends.tensorrt.profile import Profile, profile_for
from optroute.backends.tensorrt.stream import Stream, time_together
from optroute.errors import Crashed, OptrouteError
from optroute.hardware.gpu import Telemetry
from optroute.measure.load import Burst, Load
from optroute.measure.timing import TimingOptions

_PROBES = 5
_RESHAPING = threading.Lock()
"""One stream's allocations can spoil the capture of another's graph."""


class EngineRunner(Runner):
    """With `cuda_graph`, `run` launches a graph as the timer does, so what is checked is what is timed."""

    others: Sequence[EngineRunner]

    def __init__(self, engine: Path, profiles: Sequence[Profile], cuda_graph: bool, loaded: Any = None) -> None:
        """`loaded` is another stream's engine, whose weights this one shares."""
        cuda.activate()
        self.telemetry = Telemetry(cuda.gpu_uuid())
        self._profiles, self._wants_graph = profiles, cuda_graph
        self._another = partial(EngineRunner, engine, profiles, cuda_graph)
        self._weight_bytes = engine.stat().st_size if loaded is None else 0
        self._engine = library.runtime().deserialize_cuda_engine(engine.read_bytes()) if loaded is None else loaded
        if self._engine is None:
            raise library.failure(Crashed, "TensorRT cannot load the engine")
        self._stream = Stream()
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._bindings = [Binding(self._engine, name) for name in names]
        self._inputs = [binding for binding in self._bindings if binding.is_input]
        self._outputs = [binding for binding in self._bindings if not binding.is_input]
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise library.failure(Crashed, "TensorRT cannot make an execution context")
        self._profile = 0
        self._bound: object = None
        self._graph: Any = None
        self._why_plain: str | None = None

    def enter_thread(self) -> None:
        cuda.activate()

    def is_device_busy(self) -> bool:
        return is_gpu_busy()

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        self._bind(inputs)
        self._launch_with_copies()
        self._stream.wait()
        return self._results()

    def timer(self, inputs: Tensors, options: TimingOptions) -> Timer:
        self.run(inputs)
        details = {
            "method": "CUDA events",
            "profile": self._profile,
            "cuda_graph": self._graph is not None,
            "copy_ms": statistics.median(self._stream.time(self._copy_both_ways, _PROBES)),
            "enqueue_ms": statistics.median(self._host_time(self._launch) for _ in range(_PROBES)),
        }
        if self._graph is None:
            details["why_no_cuda_graph"] = self._why_plain
        return Timer(partial(self._stream.time, self._launch_with_copies if options.copies else self._launch), details)

    def another(self) -> Runner:
        """Where a profile takes only one context, the engine is loaded again, as Triton does it there."""
        return self._another(self._engine if library.shares_profiles() else None)

    def side_by_side(self, inputs: Sequence[Tensors]) -> Load:
        """Without a graph, a launch keeps its thread busy, so each stream then needs its own."""
        streams = (self, *self.others)
        for stream, own in zip(streams, inputs, strict=True):
            stream._bind(own)
        if any(stream._graph is None for stream in streams):
            return super().side_by_side(inputs)

        def burst(runs: int) -> Burst:
            each, in_all = time_together({stream._stream: stream._launch_with_copies for stream in streams}, runs)
            return Burst(each, in_all / 1000, [stream._results() for stream in streams])

        return burst

    def time_layers(self, inputs: Tensors) -> Sequence[Layer]:
        self.run(inputs)
        return profiler.time_layers(self._context, self._stream, self._enqueue)

    def memory(self) -> int:
        """Counted from the engine, since the device's free memory also moves with the neighbours' builds.

        A server keeps a context for each profile, and each context takes the scratch memory of the neediest.
        """
        has_v2 = hasattr(self._engine, "device_memory_size_v2")
        scratch = self._engine.device_memory_size_v2 if has_v2 else self._engine.device_memory_size
        buffers = sum(binding.buffer.capacity for binding in self._bindings)
        return self._weight_bytes + len(self._profiles) * scratch + buffers + sum(each.memory() for each in self.others)

    def release(self) -> None:
        with suppress(OptrouteError):  # After a failure or an interrupt, work that uses the context may still run.
            self._stream.wait()
        self._drop_graph()
        del self._context, self._engine
        for binding in self._bindings:
            binding.buffer.free()
        self._stream.close()

    def _bind(self, inputs: Tensors) -> None:
        shapes = {binding.name: inputs[binding.name].shape for binding in self._inputs}
        profile = profile_for(self._profiles, shapes)
        bound = shapes, [inputs[binding.name].tolist() for binding in self._inputs if binding.is_read_at_enqueue]
        stale = bound != self._bound
        with _RESHAPING if stale else nullcontext():
            if stale:
                self._bound = None
                self._drop_graph()
            for binding in self._inputs:
                binding.fill(inputs[binding.name])
            if stale:
                self._reshape(profile)
                self._bound = bound

    def _results(self) -> dict[str, np.ndarray]:
        return {output.name: output.array().copy() for output in self._outputs}

    def _reshape(self, profile: int) -> None:
        if profile != self._profile:
            self._require(self._context.set_optimization_profile_async(profile, int(self._stream.handle)), "profile")
            self._profile = profile
        for binding in self._inputs:
            if -1 in tuple(self._engine.get_tensor_shape(binding.name)):
                self._require(self._context.set_input_shape(binding.name, binding.shape), f"shape of {binding.name}")
            self._context.set_tensor_address(binding.name, binding.address)
        for binding in self._outputs:
            shape = tuple(self._context.get_tensor_shape(binding.name))
            if binding.allocator is not None or -1 in shape:
                binding.buffer.reserve(0)
                binding.size_at_run_time(self._context)
            else:
                binding.resize(shape)
                self._context.set_tensor_address(binding.name, binding.address)
        self._capture()

    def _capture(self) -> None:
        if not self._wants_graph:
            self._why_plain = self._why_plain or "turned off"
        elif any(output.allocator is not None for output in self._outputs):
            self._why_plain = "an output's size depends on the data"
        else:
            # The first launch at a shape does set-up work that cannot be captured.
            self._launch_with_copies()
            self._stream.wait()
            self._graph = self._stream.capture(self._enqueue)
            if self._graph is None:
                self._wants_graph, self._why_plain = False, "capture failed"

    def _drop_graph(self) -> None:
        if self._graph is not None:
            cuda.driver().cuGraphExecDestroy(self._graph)
        self._graph = None

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise library.failure(Crashed, "the engine failed to run")

    def _launch(self) -> None:
        if self._graph is None:
            self._enqueue()
        else:
            cuda.call("cuGraphLaunch", self._graph, self._stream.handle)

    def _launch_with_copies(self) -> None:
        self._upload()
        self._launch()
        self._download()

    def _copy_both_ways(self) -> None:
        self._upload()
        self._download()

    def _upload(self) -> None:
        for binding in self._inputs:
            if not binding.on_host:
                binding.buffer.upload(binding.size, self._stream.handle)

    def _download(self) -> None:
        for binding in self._outputs:
            if binding.allocator is not None:
                binding.array()  # A new size may have dropped the host's copy.
            if not binding.on_host:
                binding.buffer.download(binding.size, self._stream.handle)

    def _host_time(self, work: Callable[[], None]) -> float:
        started = time.perf_counter()
        work()
        elapsed = time.perf_counter() - started
        self._stream.wait()
        return elapsed * 1000

    @staticmethod
    def _require(accepted: bool, what: str) -> None:
        if not accepted:
            raise library.failure(Crashed, f"TensorRT refused to set the engine's {what}")
