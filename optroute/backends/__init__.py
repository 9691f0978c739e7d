"""Backends build a route and run the result."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from optroute.errors import InputError
from optroute.text import suggestion

if TYPE_CHECKING:
    from optroute.backends.model import ModelBackend

# Unless one is asked for, the first that can run is chosen. Each is imported only when it is needed.
MODEL_BACKENDS = {
    "tensorrt": "optroute.backends.tensorrt.backend:TensorRTBackend",
    "onnxruntime": "optroute.backends.onnxruntime.backend:OnnxRuntimeBackend",
}


def check_name(name: str) -> str:
    if name not in MODEL_BACKENDS:
        raise InputError(f"There is no backend {name!r}. {suggestion(name, MODEL_BACKENDS)}")
    return name


def model_backend(name: str) -> type[ModelBackend]:
    return resolve_name(MODEL_BACKENDS[check_name(name)])
