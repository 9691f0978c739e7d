"""An engine's tensors and the memory behind them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optroute.backends.tensorrt.cuda import Buffer
from optroute.backends.tensorrt.library import tensorrt
from optroute.errors import InputError
from optroute.precisions import PRECISIONS
from optroute.workload.tensors import numpy_type

_TYPES = {each.tensorrt: each.numpy for each in PRECISIONS.values()}


def type_name(data_type: Any) -> str:
    """NumPy's name for one of TensorRT's types."""
    return _TYPES.get(data_type.name, data_type.name.lower())


class Binding:
    """One input or output."""

    def __init__(self, engine: Any, name: str) -> None:
        trt = tensorrt()
        self.name = name
        self.is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        self.on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        self.is_read_at_enqueue = self.is_input and (self.on_host or engine.is_shape_inference_io(name))
        self.dtype = numpy_type(type_name(engine.get_tensor_dtype(name)))
        self.shape: tuple[int, ...] = ()
        self.buffer = Buffer()
        self.allocator: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        return self.buffer.host if self.on_host else self.buffer.device

    def resize(self, shape: tuple[int, ...]) -> np.ndarray:
        """Make room for the shape, and give the host's view of it."""
        self.shape = shape
        self.buffer.reserve(self.size)
        return self.array()

    def array(self) -> np.ndarray:
        return self.buffer.array(self.shape, self.dtype)

    def fill(self, tensor: np.ndarray) -> None:
        # TensorRT 8.6 takes int32 where the model says int64.
        if self.dtype.kind == "i" and tensor.dtype != self.dtype and np.any(tensor.astype(self.dtype) != tensor):
            raise InputError(
                f"Input {self.name!r} has values that do not fit {self.dtype}, which is the type that the engine "
                "takes for it. Give smaller values, or use TensorRT 10 or later, which takes int64."
            )
        self.resize(tensor.shape)[...] = tensor

    def size_at_run_time(self, context: Any) -> None:
        """Let TensorRT ask for memory once it knows how large this output is."""
        if self.allocator is None:
            self.allocator = _allocator(self)
            context.set_output_allocator(self.name, self.allocator)


def _allocator(binding: Binding) -> Any:
    class Allocator(tensorrt().IOutputAllocator):  # type: ignore[misc]
        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            binding.buffer.reserve(size)
            return binding.buffer.device

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            binding.shape = tuple(shape)

    return Allocator()
