"""What is installed, what works, and how to mend the rest."""

from __future__ import annotations

import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from optroute.backends.choice import probe
from optroute.backends.onnxruntime.runner import runs_a_model
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.backends.tensorrt.library import installed_module
from optroute.backends.tensorrt.packages import INSTALL_CUDA
from optroute.backends.tensorrt.probe import describe_machine, runs_an_engine
from optroute.errors import OptrouteError, RouteFailed
from optroute.families.build_routes.self_test import try_a_route
from optroute.hardware.gpu import gpu_kind, has_driver
from optroute.hardware.host import available_memory, usable_cores
from optroute.text import counted
from optroute.units import format_size
from optroute.version import VERSION
from optroute.workers.device import Device
from optroute.workers.place import Place
from optroute.workers.steps import in_worker

_FALLBACK = "Until then, models are tuned on the CPU with ONNX Runtime."


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    detail: str
    cure: str = ""
    essential: bool = False


def examine() -> Iterator[Finding]:
    machine = f"{counted(usable_cores(), 'core')}, {format_size(available_memory())} free"
    yield Finding("optroute", True, f"{VERSION} on Python {platform.python_version()}, {machine}")
    yield _package("optuna", "pip install optuna", essential=True)
    with ExitStack() as stack:
        (device,) = Place().open(stack, "gpu")
        yield _onnxruntime(device)
        yield _package("cuda-bindings", f"For TensorRT only: {INSTALL_CUDA}")
        yield from _tensorrt(device)
    yield _package("ray", "For --ray only: pip install 'optroute[ray]'")
    for compiler in ("nvcc", "gcc"):
        path = shutil.which(compiler)
        yield Finding(
            compiler, bool(path), path or "not on PATH", "" if path else f"Only a study that tunes {compiler} needs it."
        )


def _package(name: str, cure: str, essential: bool = False) -> Finding:
    try:
        return Finding(name, True, version(name))
    except PackageNotFoundError:
        return Finding(name, False, "not installed", cure, essential)


def _onnxruntime(device: Device) -> Finding:
    try:
        return Finding(
            "ONNX Runtime", True, f"{in_worker(device, runs_a_model, 'running a model')} runs a model in a worker"
        )
    except OptrouteError as error:
        return Finding(
            "ONNX Runtime", False, _cause(error), "pip install --force-reinstall onnxruntime", essential=True
        )


def _routes(device: Device) -> Finding:
    try:
        if done := in_worker(device, try_a_route, "trying a build route"):
            return Finding("Build routes", True, done)
    except OptrouteError as error:
        return Finding(
            "Build routes",
            False,
            _cause(error),
            "Try another version of TensorRT, or leave build routes out with --exclude='-*'.",
        )
    cure = "Install TensorRT 11.1 or later on Linux. Until then, the builder settings are tuned without them."
    return Finding("Build routes", False, "this TensorRT takes none", cure)


def _tensorrt(device: Device) -> Iterator[Finding]:
    found = probe(TensorRTBackend, device)
    # Without a GPU or without TensorRT, ONNX Runtime is what the user means to use. With both, it is not.
    is_meant = bool(found.obstacle and installed_module() and (found.gpu or _has_gpu(device)))
    if found.version is None:
        yield Finding("TensorRT", False, found.obstacle or "", _FALLBACK, essential=is_meant)
        return
    starts = found.builds or not found.gpu
    yield Finding("TensorRT", starts, found.version if starts else f"{found.version} is installed, and does not start")
    if found.builds:
        yield _routes(device)
    if found.obstacle:
        yield Finding("GPU", False, found.obstacle, _FALLBACK, essential=is_meant)
        return
    cure = "Install a TensorRT that supports this GPU and its driver."
    try:
        works = in_worker(device, runs_an_engine, "building an engine")
        environment, counts_energy = in_worker(device, describe_machine, "asking the GPU")
    except OptrouteError as error:
        yield Finding("GPU", False, _cause(error), cure, essential=True)
        return
    detail = f"{found.gpu}, CUDA {environment['cuda']}, {'builds and loads' if works else 'cannot load'} an engine"
    yield Finding("GPU", works, detail, "" if works else cure, essential=True)
    if environment["driver"]:
        yield Finding(
            "NVML", True, f"driver {environment['driver']}, {'with' if counts_energy else 'no'} energy counter"
        )
    else:
        yield Finding("NVML", False, "not available", "For clocks and energy: pip install nvidia-ml-py")


def _has_gpu(device: Device) -> bool:
    """A driver that does not start counts as one."""
    return has_driver() and in_worker(device, gpu_kind, "looking for a GPU") != ""


def _cause(error: OptrouteError) -> str:
    """A worker's own failure, without its log and the advice to run this command."""
    return str(error.__cause__ if isinstance(error.__cause__, RouteFailed) else error)
