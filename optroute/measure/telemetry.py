"""What NVML tells of a GPU. It is only read, and everything but energy is optional."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from optroute.errors import InputError

_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_ENERGY_UPDATES = 10
_SILENT_COUNTER_SECONDS = 3.0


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
            by_index = gpu.isdigit()
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(int(gpu)) if by_index else _by_uuid(pynvml, gpu)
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


def _by_uuid(nvml: Any, uuid: str) -> Any:
    return nvml.nvmlDeviceGetHandleByUUID(uuid)


def no_energy_counter() -> InputError:
    return InputError(
        "Energy comes from NVML's counter, and there is none here. It needs a Volta or later GPU and the package "
        "nvidia-ml-py. Choose another objective."
    )


def joules_per_run(work: Callable[[], int], joules: Callable[[], float | None]) -> float:
    """Keep the device busy with `work`, which says how many runs it did, from one update of the counter to a later one.

    The counter moves only about ten times a second, so a window that began or ended between updates would be wrong.
    """

    def until_update(last: float | None) -> tuple[float, int]:
        runs, started = 0, time.monotonic()
        while last is not None and time.monotonic() - started < _SILENT_COUNTER_SECONDS:
            runs += work()
            if (now := joules()) is not None and now != last:
                return now, runs
        raise no_energy_counter()

    first, _ = until_update(joules())
    last, total = first, 0
    for _ in range(_ENERGY_UPDATES):
        last, runs = until_update(last)
        total += runs
    return (last - first) / total
