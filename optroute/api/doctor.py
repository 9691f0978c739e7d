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
class Diagnosis:
    component: str
    works: bool
    detail: str
    cure: str = ""
    essential: bool = False


def examine() -> Iterator[Diagnosis]:
    machine = f"{counted(usable_cores(), 'core')}, {format_size(available_memory())} free"
    yield Diagnosis("optroute", True, f"{VERSION} on Python {platform.python_version()}, {machine}")
    yield _package("optuna", "pip install optuna", essential=True)
    with ExitStack() as stack:
        (device,) = Place().open(stack, "gpu")
        yield _onnxruntime(device)
        yield _package("cuda-bindings", f"For TensorRT only: {INSTALL_CUDA}")
        yield from _tensorrt(device)
    yield _package("ray", "For --ray only: pip install 'optroute[ray]'")
    for compiler in ("nvcc", "gcc"):
        path = shutil.which(compiler)
        yield Diagnosis(
            compiler, bool(path), path or "not on PATH", "" if path else f"Only a study that tunes {compiler} needs it."
        )


def _package(name: str, cure: str, essential: bool = False) -> Diagnosis:
    try:
        return Diagnosis(name, True, version(name))
    except PackageNotFoundError:
        return Diagnosis(name, False, "not installed", cure, essential)


def _onnxruntime(device: Device) -> Diagnosis:
    try:
        return Diagnosis(
            "ONNX Runtime", True, f"{in_worker(device, runs_a_model, 'running a model')} runs a model in a worker"
        )
    except OptrouteError as error:
        return Diagnosis(
            "ONNX Runtime", False, _cause(error), "pip install --force-reinstall onnxruntime", essential=True
        )


def _routes(device: Device) -> Diagnosis:
    try:
        if done := in_worker(device, try_a_route, "trying a build route"):
            return Diagnosis("Build routes", True, done)
    except OptrouteError as error:
        cure = "Try another version of TensorRT, or leave build routes out with --exclude='-*'."
        return Diagnosis("Build routes", False, _cause(error), cure)
    cure = "Install TensorRT 11.1 or later on Linux. Until then, the builder settings are tuned without them."
    return Diagnosis("Build routes", False, "this TensorRT takes none", cure)


def _tensorrt(device: Device) -> Iterator[Diagnosis]:
    found = probe(TensorRTBackend, device)
    # Without a GPU or without TensorRT, ONNX Runtime is what the user means to use. With both, it is not.
    is_meant = bool(found.obstacle and installed_module() and (found.gpu or _has_gpu(device)))
    if found.version is None:
        yield Diagnosis("TensorRT", False, found.obstacle or "", _FALLBACK, essential=is_meant)
        return
    starts = found.builds or not found.gpu
    yield Diagnosis(
        "TensorRT", starts, found.version if starts else f"{found.version} is installed, and does not start"
    )
    if found.builds:
        yield _routes(device)
    if found.obstacle:
        yield Diagnosis("GPU", False, found.obstacle, _FALLBACK, essential=is_meant)
        return
    cure = "Install a TensorRT that supports this GPU and its driver."
    try:
        works = in_worker(device, runs_an_engine, "building an engine")
        environment, counts_energy = in_worker(device, describe_machine, "asking the GPU")
    except OptrouteError as error:
        yield Diagnosis("GPU", False, _cause(error), cure, essential=True)
        return
    detail = f"{found.gpu}, CUDA {environment['cuda']}, {'builds and loads' if works else 'cannot load'} an engine"
    yield Diagnosis("GPU", works, detail, "" if works else cure, essential=True)
    if environment["driver"]:
        yield Diagnosis(
            "NVML", True, f"driver {environment['driver']}, {'with' if counts_energy else 'no'} energy counter"
        )
    else:
        yield Diagnosis("NVML", False, "not available", "For clocks and energy: pip install nvidia-ml-py")


def _has_gpu(device: Device) -> bool:
    """A driver that does not start counts as one."""
    return has_driver() and in_worker(device, gpu_kind, "looking for a GPU") != ""


def _cause(error: OptrouteError) -> str:
    """A worker's own failure, without its log and the advice to run this command."""
    return str(error.__cause__ if isinstance(error.__cause__, RouteFailed) else error)
