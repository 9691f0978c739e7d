"""What NVML and the driver tell of a GPU. They are only read, and everything but energy is optional."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_NO_DEVICE = 100


class Telemetry:
    """One GPU, by NVML's index or by UUID. Readings that NVML cannot give are None."""

    def __init__(self, gpu: str) -> None:
        self._nvml: Any = None
        try:
            import pynvml
        except ImportError:
            return
        try:
            pynvml.nvmlInit()
            if gpu.isdecimal():
                self._handle = pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
            else:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(gpu)
        except pynvml.NVMLError:
            return
        self._nvml = pynvml

    def name(self) -> str | None:
        return self._read(lambda nvml: nvml.nvmlDeviceGetName(self._handle))

    def driver(self) -> str | None:
        return self._read(lambda nvml: nvml.nvmlSystemGetDriverVersion())

    def joules(self) -> float | None:
        return self._read(lambda nvml: nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000)

    def snapshot(self) -> dict[str, Any] | None:
        """Clocks and the reasons for which they are held down."""
        if self._nvml is None:
            return None
        reasons = self._read(lambda nvml: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle))
        throttled = None if reasons is None else sorted({why for bit, why in _THROTTLE_BITS.items() if reasons & bit})
        return {
            "sm_mhz": self._read(lambda nvml: nvml.nvmlDeviceGetClockInfo(self._handle, nvml.NVML_CLOCK_SM)),
            "memory_mhz": self._read(lambda nvml: nvml.nvmlDeviceGetClockInfo(self._handle, nvml.NVML_CLOCK_MEM)),
            "throttled_by": throttled,
        }

    def _read(self, query: Callable[[Any], Any]) -> Any:
        if self._nvml is None:
            return None
        try:
            return query(self._nvml)
        except self._nvml.NVMLError:
            return None


def visible_gpu() -> str:
    """The GPU that a CUDA program started from here uses unless it chooses another."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()


def gpu_kind() -> str | None:
    """The name of the first visible GPU. Empty if there is none, and None where no driver can tell."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if status := driver.cuInit(0):
        return "" if status == _NO_DEVICE else None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetName(name, len(name), device):
        return None
    return name.value.decode(errors="replace")
