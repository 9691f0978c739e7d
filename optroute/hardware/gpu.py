"""What NVML and the driver tell of a GPU. They are only read, and everything but energy is optional."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_NO_DEVICE = 100


class Telemetry:
    """One GPU or MIG instance, by NVML's index or by UUID. Readings that NVML cannot give are None."""

    def __init__(self, gpu: str) -> None:
        self._nvml: Any = None
        try:
            import pynvml
        except ImportError:
            return
        try:
            pynvml.nvmlInit()
            self._device, self._is_mig = _find(pynvml, gpu)
            # Clocks belong to the whole card.
            self._card = (
                pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._device) if self._is_mig else self._device
            )
        except pynvml.NVMLError:
            return
        self._nvml = pynvml

    def name(self) -> str | None:
        return self._read(lambda nvml: nvml.nvmlDeviceGetName(self._device))

    def driver(self) -> str | None:
        return self._read(lambda nvml: nvml.nvmlSystemGetDriverVersion())

    def joules(self) -> float | None:
        """None for a MIG instance, since the card has one counter for the work of all its instances."""
        return self._read(
            lambda nvml: None if self._is_mig else nvml.nvmlDeviceGetTotalEnergyConsumption(self._card) / 1000
        )

    def snapshot(self) -> dict[str, Any] | None:
        """Clocks and the reasons for which they are held down."""
        if self._nvml is None:
            return None
        reasons = self._read(lambda nvml: nvml.nvmlDeviceGetCurrentClocksEventReasons(self._card))
        throttled = None if reasons is None else sorted({why for bit, why in _THROTTLE_BITS.items() if reasons & bit})
        return {
            "sm_mhz": self._read(lambda nvml: nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_SM)),
            "memory_mhz": self._read(lambda nvml: nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_MEM)),
            "throttled_by": throttled,
        }

    def _read(self, query: Callable[[Any], Any]) -> Any:
        if self._nvml is None:
            return None
        try:
            return query(self._nvml)
        except self._nvml.NVMLError:
            return None


def _find(nvml: Any, gpu: str) -> tuple[Any, bool]:
    """Its handle, and whether it is a MIG instance. CUDA gives a UUID without the prefix that NVML needs."""
    if gpu.isdecimal():
        return nvml.nvmlDeviceGetHandleByIndex(int(gpu)), False
    if gpu.startswith(("GPU-", "MIG-")):
        return nvml.nvmlDeviceGetHandleByUUID(gpu), gpu.startswith("MIG-")
    try:
        return _find(nvml, f"GPU-{gpu}")
    except nvml.NVMLError:
        return _find(nvml, f"MIG-{gpu}")


def visible_gpu() -> str:
    """The GPU that a CUDA program started from here uses unless it chooses another."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()


def has_driver() -> bool:
    """Whether this machine has an NVIDIA driver. Asking does not start CUDA."""
    return _driver() is not None


def gpu_kind() -> str | None:
    """The name of the first visible GPU. Empty if there is none, and None where no driver can tell."""
    if (driver := _driver()) is None:
        return None
    if status := driver.cuInit(0):
        return "" if status == _NO_DEVICE else None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetName(name, len(name), device):
        return None
    return name.value.decode(errors="replace")


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
