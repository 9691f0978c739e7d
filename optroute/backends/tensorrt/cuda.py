"""The few CUDA driver calls that timing needs, with errors sorted by who is to blame."""

from __future__ import annotations

import ctypes
import uuid
from functools import cache
from typing import Any

import numpy as np

from optroute.backends.tensorrt import packages
from optroute.errors import Crashed, MachineFault, OutOfMemory

_MACHINE_ERRORS = (
    "NO_DEVICE",
    "INVALID_DEVICE",
    "DEVICE_UNAVAILABLE",
    "ECC_UNCORRECTABLE",
    "NVLINK_UNCORRECTABLE",
    "SYSTEM_NOT_READY",
    "SYSTEM_DRIVER_MISMATCH",
)


@cache
def driver() -> Any:
    try:
        from cuda.bindings import driver as bindings
    except ImportError as error:
        raise MachineFault(f"cuda-bindings is not installed. Run: {packages.INSTALL_CUDA}") from error
    try:
        (status,) = bindings.cuInit(0)
    except RuntimeError as error:
        raise MachineFault("no NVIDIA driver was found") from error
    if status == bindings.CUresult.CUDA_ERROR_NO_DEVICE:
        raise MachineFault("the NVIDIA driver shows no GPU. Check nvidia-smi and the variable CUDA_VISIBLE_DEVICES")
    if status != bindings.CUresult.CUDA_SUCCESS:
        raise MachineFault(f"CUDA does not start ({status.name}). Run nvidia-smi, and reboot after a driver update")
    return bindings


def call(function: str, *arguments: Any) -> Any:
    """Call the driver, and give the function's result if it has one."""
    try:
        status, *results = getattr(driver(), function)(*arguments)
    except RuntimeError as missing:  # The bindings look for a function only when it is called.
        cure = packages.cure_for_old_driver(driver_cuda()) or "Update the driver."
        raise MachineFault(f"cuda-bindings does not find {function} in the driver. {cure}") from missing
    error = status.name.removeprefix("CUDA_ERROR_")
    if error == "CUDA_SUCCESS":
        return results[0] if results else None
    blame = MachineFault if error in _MACHINE_ERRORS else OutOfMemory if error == "OUT_OF_MEMORY" else Crashed
    raise blame(f"{function} failed with {status.name}")


def activate() -> None:
    """Keep this thread's context, or take the primary one of the first visible GPU, which TensorRT shares."""
    if not int(call("cuCtxGetCurrent")):
        call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0)))


def gpu_uuid() -> str:
    """That of the GPU or of its MIG instance, without the prefix that tells the two apart."""
    # In CUDA 12, only the second version gives a MIG instance's own. In 13 that one has the plain name.
    function = "cuDeviceGetUuid_v2" if hasattr(driver(), "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    return str(uuid.UUID(bytes=bytes(call(function, call("cuDeviceGet", 0)).bytes)))


def driver_cuda() -> str:
    """The newest version of CUDA that the driver supports."""
    _, version = driver().cuDriverGetVersion()
    return f"{version // 1000}.{version % 1000 // 10}"


def describe_gpu() -> dict[str, Any]:
    device, attributes = call("cuDeviceGet", 0), driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return {
        "gpu": call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(),
        "compute_capability": f"{major}.{minor}",
        "gpu_memory": int(call("cuDeviceTotalMem", device)),
        "cuda": driver_cuda(),
    }


class Buffer:
    """Device memory with a pinned copy on the host. It only grows."""

    def __init__(self) -> None:
        self.device = self.host = self.capacity = 0

    def reserve(self, size: int) -> None:
        size = max(size, 1)  # TensorRT wants an address for an empty tensor too.
        if size > self.capacity:
            self.free()
            self.device, self.capacity = int(call("cuMemAlloc", size)), size

    def array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A view of the host's copy."""
        if not self.host:
            self.host = int(call("cuMemAllocHost", self.capacity))
        memory = (ctypes.c_byte * self.capacity).from_address(self.host)
        return np.ndarray(shape, dtype, buffer=memoryview(memory))

    def upload(self, size: int, stream: Any) -> None:
        if size:
            call("cuMemcpyHtoDAsync", self.device, self.host, size, stream)

    def download(self, size: int, stream: Any) -> None:
        if size:
            call("cuMemcpyDtoHAsync", self.host, self.device, size, stream)

    def free(self) -> None:
        if self.device:
            driver().cuMemFree(self.device)
        if self.host:
            driver().cuMemFreeHost(self.host)
        self.device = self.host = self.capacity = 0
