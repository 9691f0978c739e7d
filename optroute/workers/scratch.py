"""A folder that only the user can read, and that goes away even if the study is killed."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from optroute.files import absolute
from optroute.workers.blame import blaming_the_machine

_MOST_WAIT = 1.0
"""Some disks take a minute to remove the copies of 10,000 samples. The cleaner goes on alone after these seconds."""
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
    asked = os.environ.get("TMPDIR", "")  # If it is full, `tempfile` would put the samples elsewhere in silence.
    folder = tempfile.mkdtemp(prefix="optroute-", dir=absolute(asked) if os.access(asked, os.W_OK) else None)
    cleaner = subprocess.Popen(
        [sys.executable, "-IS", "-c", _CLEANER, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with blaming_the_machine():  # While the disk that it may have filled is still full.
            yield Path(folder)
    finally:
        with suppress(subprocess.TimeoutExpired):
            cleaner.communicate(timeout=_MOST_WAIT)
