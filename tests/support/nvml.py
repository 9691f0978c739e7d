"""A synthetic NVML. Copied to `pynvml.py` on the path, it stands in for a GPU that always draws the same power."""

import time

WATTS, UPDATES_A_SECOND = 200, 50


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetHandleByIndex(index):
    if index:
        raise NVMLError
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    raise NVMLError


def nvmlDeviceGetName(handle):
    return "synthetic"


def nvmlSystemGetDriverVersion():
    return "1.0"


def nvmlDeviceGetTotalEnergyConsumption(handle):
    return int(time.monotonic() * UPDATES_A_SECOND) * 1000 * WATTS // UPDATES_A_SECOND
