"""A folder that only the user can read, and that goes away even if the study is killed."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A worker that is being killed may still add a file, so the cleaner sweeps more than once.
_CLEANER = """
import os, shutil, sys, time
sys.stdin.read()
for _ in range(20):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


@contextmanager
def private_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="optroute-")
    cleaner = subprocess.Popen(
        [sys.executable, "-IS", "-c", _CLEANER, folder], stdin=subprocess.PIPE, start_new_session=True
    )
    try:
        yield Path(folder)
    finally:
        cleaner.communicate()  # Popen's own exit does not wait for it after an interrupt.
