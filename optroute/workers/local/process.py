"""The study's handle on one supervised worker process."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from optroute.errors import Crashed, MachineFault, OptrouteError, OutOfMemory, RouteFailed

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_EXIT_SECONDS = 20
_FRAME = re.compile(r'File "(?:.*/)?(.*/.*)", line (\d+) in (.*)')
_MOST_FRAMES = 6


class WorkerProcess:
    def __init__(self, warm_up: Callable[[], None] | None, environment: Mapping[str, str], delay: float = 0.0) -> None:
        """It waits for `delay` seconds before it warms up."""
        self.paused = False
        self.first_peak_memory: int | None = None
        """Set once it has done a job."""
        self._report: dict[str, Any] | None = None
        self._first_line: bytes | None = None
        self._reading = threading.Lock()
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        try:
            self.channel, theirs = Pipe()
            with theirs:
                self._supervisor = subprocess.Popen(
                    [sys.executable, "-u", str(_SUPERVISOR), str(theirs.fileno()), json.dumps(search_path)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    env={**os.environ, **environment},
                    start_new_session=True,
                )
        except OSError as error:
            raise MachineFault(f"A worker process does not start: {error}") from error
        self.send((warm_up, delay))

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # The next read finds out how it died.
            self.channel.send(message)

    def pause(self) -> None:
        self.paused = True
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)
        self.paused = False

    def dismiss(self) -> None:
        """Have the worker and all its descendants killed, without waiting."""
        if self._supervisor.stdin:
            self._supervisor.stdin.close()
            self._supervisor.stdin = None

    def end(self) -> str:
        """Kill the worker and all its descendants, and give the tail of their output."""
        if self._report is None:
            self.dismiss()
            group = self._group
            try:
                self._report = json.loads(self._supervisor.communicate(timeout=_EXIT_SECONDS)[0])
            except (subprocess.TimeoutExpired, ValueError):  # The supervisor was killed, or its worker will not die.
                self._signal(signal.SIGKILL)
                self._report = {"status": -signal.SIGKILL, "log": "", "stopped": group is None}
            self.channel.close()
        return self._report["log"]

    def cause_of_death(self) -> OptrouteError:
        self.end()
        assert self._report
        if self._report["stopped"]:
            return MachineFault("A worker was stopped from outside.")
        return _death(self._report["status"], self._report["log"])

    @property
    def _group(self) -> int | None:
        """Read only when it is needed, so that starting many workers does not wait for each."""
        assert self._supervisor.stdout
        with self._reading:  # One thread may pause the worker just as another ends it.
            if self._first_line is None:
                self._first_line = self._supervisor.stdout.readline()
        return int(self._first_line) if self._first_line else None

    def _signal(self, number: int) -> None:
        if self._report is None and self._group:
            with suppress(ProcessLookupError):
                os.killpg(self._group, number)


def _death(status: int, log: str) -> RouteFailed:
    if status == -signal.SIGKILL:
        return OutOfMemory("the worker was killed by SIGKILL, as the kernel does when memory runs out")
    if status < 0:
        return Crashed(f"the worker died of signal {-status} ({signal.strsignal(-status)}){_traceback_in(log)}")
    return Crashed(f"the worker exited with status {status} before it had finished")


def _traceback_in(log: str) -> str:
    """The innermost calls of the thread that crashed, or of the main thread if that was a library's own."""
    stacks = [part for part in log.split("\n\n") if "(most recent call first)" in part]
    crashed = [stack for stack in stacks if "Current thread" in stack] or stacks  # The main thread's comes last.
    frames = _FRAME.findall("".join(crashed[-1:]))[:_MOST_FRAMES]
    return "".join(
        f"{', from' if at else ' in'} {name} ({file}:{line})" for at, (file, line, name) in enumerate(frames)
    )
