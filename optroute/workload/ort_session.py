"""Running an ONNX Runtime session, whose tensors may have the 8-bit and 4-bit types that NumPy lacks."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from optroute.workload import tensors

_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \S+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h):\S+ .*?\) (?:const )?"
)


def reason_in(error: object) -> str:
    """ONNX Runtime's message on one line, without its codes and its C++ signatures."""
    return " ".join(_BOILERPLATE.sub("", str(error)).split()).rstrip(".") + "."


def numpy_type_of(value: Any) -> np.dtype:
    """Of a session's input or output, whose type reads like `tensor(float8e4m3fn)`."""
    element = value.type.removeprefix("tensor(").removesuffix(")")
    spelt = element.replace("float8e", "float8_e").replace("float4e2m1", "float4_e2m1fn")
    return tensors.numpy_type({"float": "float32", "float8_e8m0": "float8_e8m0fnu"}.get(spelt, spelt))


def run(session: Any, names: Sequence[str], inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    types = {output.name: numpy_type_of(output) for output in session.get_outputs()}
    values = prepared_run(session, names, inputs)()
    return {name: _array(value, types[name]) for name, value in zip(names, values, strict=True)}


def prepared_run(session: Any, names: Sequence[str], inputs: Mapping[str, np.ndarray]) -> Callable[[], Any]:
    """A call that runs the session and converts nothing, so that it can be timed."""
    types = map(numpy_type_of, (*session.get_inputs(), *session.get_outputs()))
    if not any(map(tensors.is_narrow, types)):
        return partial(session.run, names, inputs)
    return partial(session.run_with_ort_values, names, {name: _value(array) for name, array in inputs.items()})


def _value(array: np.ndarray) -> Any:
    from onnx.helper import np_dtype_to_tensor_dtype
    from onnxruntime import OrtValue

    if not tensors.is_narrow(array.dtype):
        return OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    # ONNX Runtime takes the shape from the array, and reads packed values from its start.
    packed, memory = tensors.packed(array), np.zeros(array.shape, np.uint8)
    memory.reshape(-1)[: len(packed)] = np.frombuffer(packed, np.uint8)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(memory, np_dtype_to_tensor_dtype(array.dtype))


def _array(value: Any, dtype: np.dtype) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    shape = tuple(value.shape())
    return tensors.unpacked(ctypes.string_at(value.data_ptr(), tensors.packed_size(dtype, shape)), dtype, shape)
