"""Time a study's delivered engine in plain TensorRT, and print that beside the confirmed latency.

    python scripts/time_engine.py STUDY [--default] [--inputs SAMPLE.npz]

It shares no code with optroute, so it checks optroute's timing. It needs tensorrt (8.6 or later), cuda-bindings and
numpy. The figure is the median of five fresh processes, and the exit status is 1 if it is more than 5% off.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import importlib.util
import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

PROCESSES, AGREEMENT = 5, 0.05
WARM_UP_SECONDS, TIMED_SECONDS, LAUNCHES_AT_ONCE = 0.5, 1.0, 50
NUMPY_NAMES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}
STATISTICS = {"median": np.median, "mean": np.mean, "p99": lambda values: np.percentile(values, 99)}


def cuda(function: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, function)(*arguments)
    require(status == driver.CUresult.CUDA_SUCCESS, f"{function} gave {status.name}")
    return results[0] if results else None


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"Error: {problem}")


def numpy_type(data_type: Any) -> np.dtype:
    name = NUMPY_NAMES.get(data_type.name, data_type.name.lower())
    return np.dtype(
        name if hasattr(np, name) or name == "bool" else getattr(importlib.import_module("ml_dtypes"), name)
    )


class Engine:
    def __init__(self, file: Path, plugins: list[str]) -> None:
        self.trt = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx")
        cuda("cuInit", 0)
        cuda("cuCtxSetCurrent", cuda("cuDevicePrimaryCtxRetain", cuda("cuDeviceGet", 0)))
        self.stream = cuda("cuStreamCreate", 1)  # Non-blocking.
        self.logger = self.trt.Logger(self.trt.Logger.ERROR)
        if hasattr(self.trt, "init_libnvinfer_plugins"):
            self.trt.init_libnvinfer_plugins(self.logger, "")
        for plugin in plugins:
            library = ctypes.CDLL(plugin, mode=ctypes.RTLD_GLOBAL)
            if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
                self.trt.get_plugin_registry().load_library(plugin)
        self.runtime = self.trt.Runtime(self.logger)
        self.engine = self.runtime.deserialize_cuda_engine(file.read_bytes())
        require(self.engine is not None, f"TensorRT cannot load {file}")
        self.context = self.engine.create_execution_context()
        self.allocators: list[Any] = []
        self.uploads: list[tuple[int, int, int]] = []
        self.downloads: list[tuple[int, int, int]] = []

    def bind(self, profile: int, shapes: dict[str, list[int]], sample: dict[str, np.ndarray]) -> None:
        engine, context = self.engine, self.context
        require(context.set_optimization_profile_async(profile, int(self.stream)), f"there is no profile {profile}")
        self.uploads, self.downloads = [], []
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [name for name in names if engine.get_tensor_mode(name) == self.trt.TensorIOMode.INPUT]
        for name in inputs:
            require(name in sample or not engine.is_shape_inference_io(name), f"{name} is a shape, so give --inputs")
            shape, dtype = tuple(shapes[name]), numpy_type(engine.get_tensor_dtype(name))
            if -1 in tuple(engine.get_tensor_shape(name)):
                require(context.set_input_shape(name, shape), f"profile {profile} refuses {name} as {shape}")
            made = np.ones(shape) if dtype.kind in "iub" else np.random.default_rng(0).uniform(-1, 1, shape)
            values = np.asarray(np.resize(sample[name], shape) if name in sample else made).astype(dtype).tobytes()
            device, host = self.place(name, len(values))
            ctypes.memmove(host, values, len(values))
            self.uploads += [(device, host, len(values))] if device and values else []
        for name in (name for name in names if name not in inputs):
            shape = tuple(context.get_tensor_shape(name))
            if -1 in shape:
                self.allocate_late(name)
                continue
            size = math.prod(shape) * numpy_type(engine.get_tensor_dtype(name)).itemsize
            device, host = self.place(name, size)
            self.downloads += [(host, device, size)] if device and size else []

    def place(self, name: str, size: int) -> tuple[int, int]:
        """The tensor's addresses on the device, or 0 if it lives on the host, and in pinned memory."""
        host = int(cuda("cuMemAllocHost", size or 1))
        on_host = self.engine.get_tensor_location(name) == self.trt.TensorLocation.HOST
        device = 0 if on_host else int(cuda("cuMemAlloc", size or 1))
        self.context.set_tensor_address(name, device or host)
        return device, host

    def allocate_late(self, name: str) -> None:
        """For an output whose size depends on the data. Its copy to the host is not timed."""

        class Allocator(self.trt.IOutputAllocator):
            address = capacity = 0

            def reallocate_output(self, name: str, memory: int, size: int, alignment: int, stream: int = 0) -> int:
                if max(size, 1) > self.capacity:
                    self.address, self.capacity = int(cuda("cuMemAlloc", max(size, 1))), max(size, 1)
                return self.address

            reallocate_output_async = reallocate_output

            def notify_shape(self, name: str, shape: Any) -> None:
                pass

        self.allocators.append(Allocator())
        self.context.set_tensor_address(name, int(cuda("cuMemAlloc", 1)))
        self.context.set_output_allocator(name, self.allocators[-1])

    def enqueue(self) -> None:
        require(self.context.execute_async_v3(int(self.stream)), "the engine does not run")

    def capture(self) -> Any:
        from cuda.bindings import driver

        cuda("cuStreamBeginCapture", self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        self.enqueue()
        return cuda("cuGraphInstantiate", cuda("cuStreamEndCapture", self.stream), 0)

    def launch(self, graph: Any, copies: bool) -> None:
        for copy in self.uploads if copies else ():
            cuda("cuMemcpyHtoDAsync", *copy, self.stream)
        if graph is None:
            self.enqueue()
        else:
            cuda("cuGraphLaunch", graph, self.stream)
        for copy in self.downloads if copies else ():
            cuda("cuMemcpyDtoHAsync", *copy, self.stream)

    def milliseconds(self, as_graph: bool, copies: bool) -> list[float]:
        self.launch(None, copies=True)
        cuda("cuStreamSynchronize", self.stream)
        graph = self.capture() if as_graph else None
        events = [(cuda("cuEventCreate", 0), cuda("cuEventCreate", 0)) for _ in range(LAUNCHES_AT_ONCE)]
        for seconds in (WARM_UP_SECONDS, TIMED_SECONDS):
            timings, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                for before, after in events:
                    cuda("cuEventRecord", before, self.stream)
                    self.launch(graph, copies)
                    cuda("cuEventRecord", after, self.stream)
                cuda("cuStreamSynchronize", self.stream)
                timings += [cuda("cuEventElapsedTime", before, after) for before, after in events]
        return timings


def time_here(best: Path, record: dict[str, Any], entry: dict[str, Any], inputs: Path | None) -> float:
    """The latency over the traffic, in this process."""
    engine = Engine(best / entry["artifact"]["path"], entry["build"]["details"]["plugins"])
    sample = dict(np.load(inputs)) if inputs else {}
    method, latency = record["method"], 0.0
    for served, timed in zip(record["workload"]["traffic"], entry["timing"]["shapes"], strict=True):
        engine.bind(timed["profile"], served["shapes"], sample)
        timings = engine.milliseconds(timed["cuda_graph"], method["copies"])
        latency += served["weight"] * float(STATISTICS[method["statistic"]](timings))
    del engine.context, engine.engine  # They must go before the runtime and its logger.
    return latency


def time_in_fresh_process() -> float:
    ended = subprocess.run([sys.executable, __file__, *sys.argv[1:], "--once"], stdout=subprocess.PIPE, check=False)
    require(ended.returncode == 0, f"a timing process ended with status {ended.returncode}")
    return float(ended.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--default", action="store_true", help="time the default's engine in place of the winner's")
    parser.add_argument("--inputs", type=Path, help="an .npz sample, where the time depends on the values")
    parser.add_argument("--once", action="store_true", help="time in this process, and print only the milliseconds")
    arguments = parser.parse_args()
    best = arguments.study / "best"
    require((best / "record.json").is_file(), f"there is no {best / 'record.json'}")
    record = json.loads((best / "record.json").read_text(encoding="utf-8"))
    entry = record["default" if arguments.default else "winner"]
    require(record["backend"] == "tensorrt" and entry and entry["timing"], "the study has no such timed engine")
    if arguments.once:
        print(time_here(best, record, entry, arguments.inputs))
        return
    latencies = [time_in_fresh_process() for _ in range(PROCESSES)]
    separate, confirmed = statistics.median(latencies), entry["metrics"]["latency"]
    print(f"Fresh processes: {', '.join(f'{latency:.4f}' for latency in latencies)} ms")
    print(f"Their median:    {separate:.4f} ms")
    print(f"Confirmed:       {confirmed:.4f} ms ({confirmed / separate - 1:+.1%})")
    sys.exit(abs(confirmed / separate - 1) > AGREEMENT)


if __name__ == "__main__":
    main()
