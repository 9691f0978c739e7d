"""The installed TensorRT, whichever it is. Only workers and `load` call this."""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from optroute.errors import InputError, OutOfMemory, RouteFailed

_MODULES = ("tensorrt", "tensorrt_rtx")
_recent_errors: deque[str] = deque(maxlen=3)
_myelin_runs = 0


def installed_module() -> str | None:
    return next((name for name in _MODULES if find_spec(name)), None)


@cache
def tensorrt() -> Any:
    if (name := installed_module()) is None:
        raise InputError("TensorRT is not installed. Run: pip install 'optroute[tensorrt]'")
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise InputError(f"{name} is installed but does not load: {error}. Install it again.") from error


def is_rtx() -> bool:
    return tensorrt().__name__ == "tensorrt_rtx"


def version() -> str:
    return f"{'RTX ' if is_rtx() else ''}{tensorrt().__version__}"


@cache
def logger() -> Any:
    trt = tensorrt()

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            global _myelin_runs
            _myelin_runs += "Timing Runner" in message and "Myelin" in message
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                _recent_errors.append(message.strip())
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                print(f"[{severity.name}] {message}", file=sys.stderr)

    instance = Logger()
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(instance, "")
    return instance


@cache
def builder() -> Any:
    return tensorrt().Builder(logger())


def new_network() -> Any:
    flag = getattr(tensorrt().NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder().create_network(0 if flag is None else 1 << int(flag))
    network.name = "optroute"  # The engine holds it, and the default counts the networks of this process.
    return network


@cache
def runtime() -> Any:
    return tensorrt().Runtime(logger())


def take_errors() -> str:
    """What TensorRT has lately logged as errors. Each is given once."""
    reasons = " ".join(_recent_errors)
    _recent_errors.clear()
    return reasons


def myelin_runs() -> int:
    """How many subgraphs this process has offered to Myelin, going by the log of TensorRT 8.6."""
    return _myelin_runs


def failure(kind: type[RouteFailed], what: str) -> RouteFailed:
    """TensorRT returns None or False, and gives the reason only to its logger."""
    reasons = take_errors()
    if "outofmemory" in reasons.lower().replace(" ", ""):
        kind = OutOfMemory
    return kind(f"{what}: {reasons}" if reasons else what)


def load_plugins(paths: Iterable[Path]) -> None:
    for path in paths:
        _load_plugin(path)


@cache
def _load_plugin(path: Path) -> None:
    logger()
    try:
        library = ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise InputError(f"Cannot load the plugin library {path}: {error}. Build it for this TensorRT.") from error
    # Older libraries register their plugins as they load. Newer ones wait to be asked.
    if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
        tensorrt().get_plugin_registry().load_library(str(path))
