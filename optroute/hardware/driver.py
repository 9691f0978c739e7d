"""Which GPU a worker sees. It asks the driver itself, so no Python package is needed."""

from __future__ import annotations

import ctypes

_NO_DEVICE = 100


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
