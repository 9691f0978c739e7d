"""Jobs for workers, which must be importable there."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from optroute.errors import BuildFailed

_HOARD = []


def sign(file):
    with file.open("a") as log:
        print(os.getpid(), file=log)


def hoard(megabytes):
    _HOARD.append(b"x" * megabytes * 2**20)
    return os.getpid()


def complain():
    print("\n".join(f"line {number}" for number in range(100_000)))
    raise BuildFailed("no")


def crash_after_large_imports():
    import scipy.stats  # noqa: F401 (Python lists its many extension modules after the traceback)

    ctypes.string_at(0)


def throw(error):
    raise error


def fill_disk():
    Path("/dev/full").write_bytes(b"x")


def leave_a_daemon():
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid


def tick(file, count):
    with file.open("w", buffering=1) as log:
        for _ in range(count):
            print(time.time(), file=log)
            time.sleep(0.02)


def hold(exclusive):
    with exclusive():
        time.sleep(0.05)  # A signal takes a moment to arrive.
        started = time.time()
        time.sleep(0.3)
        return started, time.time()
