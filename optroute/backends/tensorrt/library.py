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

from optroute.backends.tensorrt import cuda, packages
from optroute.errors import InputError, MachineFault, OptrouteError, OutOfMemory

_MODULES = ("tensorrt", "tensorrt_rtx")
_recent_errors: deque[str] = deque(maxlen=3)
_myelin_runs = 0


def installed_module() -> str | None:
    return next((name for name in _MODULES if find_spec(name)), None)


@cache
def tensorrt() -> Any:
    if (name := installed_module()) is None:
        raise InputError(f"TensorRT is not installed. Run: {packages.INSTALL_TENSORRT}")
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
    return _started(tensorrt().Builder)


def has_strong_typing() -> bool:
    """Whether a network can keep the model's own types. From TensorRT 11 on, every network does."""
    return hasattr(tensorrt().NetworkDefinitionCreationFlag, "STRONGLY_TYPED")


def shares_profiles() -> bool:
    """Whether several execution contexts may use one profile. TensorRT 8.6 has that only as a preview."""
    return not version().startswith("8.")


def new_network(strongly_typed: bool = False) -> Any:
    known = tensorrt().NetworkDefinitionCreationFlag
    flags = [known.STRONGLY_TYPED] if strongly_typed else []
    if hasattr(known, "EXPLICIT_BATCH"):
        flags.append(known.EXPLICIT_BATCH)
    network = builder().create_network(sum(1 << int(flag) for flag in flags))
    network.name = "optroute"  # The engine holds it, and the default counts the networks of this process.
    return network


@cache
def runtime() -> Any:
    return _started(tensorrt().Runtime)


def _started(kind: Any) -> Any:
    log = logger()
    try:
        return kind(log)
    except TypeError as error:  # This is how the bindings say that TensorRT could not start CUDA.
        fault = failure(MachineFault, f"TensorRT {version()} cannot start on this GPU")
        cure = packages.cure_for_old_driver(cuda.driver_cuda()) or (
            "Check that the GPU has free memory, and that this TensorRT supports the GPU and its driver."
        )
        raise type(fault)(f"{str(fault).rstrip('.')}. {cure}") from error


def take_errors() -> str:
    """What TensorRT has lately logged as errors. Each is given once."""
    reasons = " ".join(_recent_errors)
    _recent_errors.clear()
    return reasons


def myelin_runs() -> int:
    """How many subgraphs this process has offered to Myelin, going by the log of TensorRT 8.6."""
    return _myelin_runs


def failure(kind: type[OptrouteError], what: str) -> OptrouteError:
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
