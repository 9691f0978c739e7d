"""A synthetic NVML. Copied to `pynvml.py` on the path, it stands in for a GPU that always draws the same power."""

import time

WATTS, UPDATES_A_SECOND = 200, 50
CARD, INSTANCE = "GPU-c0", "MIG-1a"
NVML_CLOCK_SM, NVML_CLOCK_MEM = 1, 2


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetHandleByIndex(index):
    if index:
        raise NVMLError
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    if uuid not in (CARD, INSTANCE):
        raise NVMLError
    return uuid


def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle):
    if handle != INSTANCE:
        raise NVMLError
    return CARD


def nvmlDeviceGetName(handle):
    return "synthetic MIG" if handle == INSTANCE else "synthetic"


def nvmlDeviceGetClockInfo(handle, clock):
    if handle == INSTANCE:
        raise NVMLError
    return 1000 * clock


def nvmlDeviceGetCurrentClocksEventReasons(handle):
    if handle == INSTANCE:
        raise NVMLError
    return 0


def nvmlSystemGetDriverVersion():
    return "1.0"


def nvmlDeviceGetTotalEnergyConsumption(handle):
    return int(time.monotonic() * UPDATES_A_SECOND) * 1000 * WATTS // UPDATES_A_SECOND
