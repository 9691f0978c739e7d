"""What this process may use of its machine, containers and affinity masks included."""

from __future__ import annotations

import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for names in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        for folder in _cgroup_folders():
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def available_memory() -> int:
    available = psutil.virtual_memory().available
    layouts = (
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    )
    for controller, limit, used, reclaimable in layouts:
        for folder in (folder / controller for folder in _cgroup_folders()):
            with suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                available = min(available, room + int(stats.get(reclaimable, 0)))
    return max(0, available)


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _cgroup_folders() -> list[Path]:
    """This process's control group and those above it, since a batch scheduler may set limits at any level."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::"):
                own = _CGROUP / line[3:].lstrip("/")
                return [folder for folder in (own, *own.parents) if folder.is_relative_to(_CGROUP)]
    return [_CGROUP]
