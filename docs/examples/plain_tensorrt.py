"""Run a delivered engine with TensorRT alone, as it was timed.

A server would keep one context, its buffers and its graph for each common shape. Outputs whose size depends on the data
need an `IOutputAllocator` in place of a buffer, and shape tensors need host memory.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt
from cuda.bindings import driver as cuda


def check(result: tuple[Any, ...]) -> Any:
    status, *values = result
    assert status == cuda.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


def accepts(profile: dict[str, Any], inputs: dict[str, np.ndarray]) -> bool:
    return all(
        low <= size <= high
        for name, array in inputs.items()
        for low, size, high in zip(profile["min"][name], array.shape, profile["max"][name], strict=True)
    )


def run(best: Path, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    record = json.loads((best / "record.json").read_bytes())
    profiles, types = record["deploy"]["profiles"], record["deploy"]["tensor_types"]

    check(cuda.cuInit(0))
    check(cuda.cuCtxSetCurrent(check(cuda.cuDevicePrimaryCtxRetain(check(cuda.cuDeviceGet(0))))))
    stream = check(cuda.cuStreamCreate(0))
    logger = trt.Logger()
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine((best / record["artifact"]["path"]).read_bytes())
    context = engine.create_execution_context()

    # Exact profiles follow the general one, so the last that fits is the right one.
    profile = max(index for index, each in enumerate(profiles) if accepts(each, inputs))
    context.set_optimization_profile_async(profile, int(stream))

    # TensorRT 8.6 takes int32 where the model says int64.
    arrays = {name: np.asarray(inputs[name], dtype, order="C") for name, dtype in types["inputs"].items()}
    for name, array in arrays.items():
        context.set_input_shape(name, array.shape)
    outputs = {name: np.empty(tuple(context.get_tensor_shape(name)), dtype) for name, dtype in types["outputs"].items()}
    memory = {name: check(cuda.cuMemAlloc(array.nbytes)) for name, array in {**arrays, **outputs}.items()}
    for name, address in memory.items():
        context.set_tensor_address(name, int(address))
    for name, array in arrays.items():
        check(cuda.cuMemcpyHtoDAsync(memory[name], array.ctypes.data, array.nbytes, stream))

    assert context.execute_async_v3(int(stream))  # The first run at a shape cannot be captured.
    check(cuda.cuStreamSynchronize(stream))
    # TensorRT 8.6 would capture an If or a Loop that depends on the data, and replay one branch for every input.
    if all(shape["cuda_graph"] for shape in record["winner"]["timing"]["shapes"]):
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        assert context.execute_async_v3(int(stream))
        graph = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(stream)), 0))
        check(cuda.cuGraphLaunch(graph, stream))  # Each later request at this shape: copy in, launch, copy out.

    for name, array in outputs.items():
        check(cuda.cuMemcpyDtoHAsync(array.ctypes.data, memory[name], array.nbytes, stream))
    check(cuda.cuStreamSynchronize(stream))
    return outputs
