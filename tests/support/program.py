"""The command line, run as a user runs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from optroute.study.storage.reader import StoredStudy

ROOT = Path(__file__).parents[2]
QUICK = ("--duration", "10ms", "--warm-up", "1ms")


def start(*arguments, cwd=None, env=None):
    return subprocess.Popen(
        [sys.executable, "-m", "optroute", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def optroute(*arguments, status=0, cwd=None, env=None):
    """Run to the end, check the exit status, and give all the output."""
    process = start(*arguments, cwd=cwd, env=env)
    try:
        output = process.communicate(timeout=500)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def record_of(study):
    return json.loads((Path(study) / "best" / "record.json").read_text(encoding="utf-8"))


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)


def trials_in(study):
    """Those stored so far, in a study that may not exist yet."""
    return StoredStudy(study).trials if (Path(study) / "study.db").exists() else []
