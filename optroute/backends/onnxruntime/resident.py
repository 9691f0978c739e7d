"""The peak of this process's resident memory, which also has what a run took and freed again."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import psutil


def forget_peak() -> None:
    with suppress(OSError):  # The peak then includes the loading.
        Path("/proc/self/clear_refs").write_bytes(b"5")


def peak() -> int:
    """Some sandboxes keep no peak, and the present size stands in."""
    found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return 1024 * int(found[1]) if found else now()


def now() -> int:
    return psutil.Process().memory_info().rss
