"""One running command. Its worker's supervisor ends whatever it leaves behind."""

from __future__ import annotations

import errno
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from optroute.backends.command.environment import Mask
from optroute.errors import Crashed, OutOfMemory, RouteFailed

_TAIL_BYTES = 2**20
_POLL_SECONDS = 0.05
_READY, _GO = b"ready", b"go\n"
_CANNOT_START = (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.E2BIG)


class NotStarted(Exception):
    """The program is missing, or is no program."""


class Program:
    """Its output goes on to the worker's log, less the values of `private`, and the end of it is kept.

    Attributes:
        spoke_at: When it last wrote anything, by `time.monotonic`.
        peak_memory: Its most resident bytes, once it has ended.
    """

    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        private: Mapping[str, str],
        handshake: bool = False,
    ) -> None:
        self.mask = Mask(private)
        if not argv:
            raise NotStarted("an empty command")
        try:
            self._process = subprocess.Popen(
                argv,
                cwd=folder,
                env={**os.environ, "PWD": str(folder), **env},
                stdin=subprocess.PIPE if handshake else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if self.mask else None,
            )
        except OSError as error:
            if error.errno not in _CANNOT_START:
                raise
            raise NotStarted(f"{argv[0]!r}: {error.strerror}") from error
        self._name = Path(argv[0]).name
        logs = {self._process.stdout: sys.stdout, self._process.stderr: sys.stderr}
        self._pipes = {pipe: (Mask(private), log) for pipe, log in logs.items() if pipe}
        self._tail = b""
        self.spoke_at = time.monotonic()
        self.peak_memory = 0

    @property
    def last_line(self) -> str:
        return self._tail.rstrip().replace(b"\r", b"\n").rpartition(b"\n")[2].decode(errors="replace").strip()

    def wait_until_ready(self) -> bool:
        """False if it ends without saying so."""
        while _READY not in map(bytes.strip, self._tail.split(b"\n")):
            if not self._read():
                return False
        return True

    def go(self) -> Program:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin:
            self._process.stdin.write(_GO)
        return self

    def finish(self, blame: type[RouteFailed]) -> None:
        """Wait for its end, and raise `blame` if it exits with an error."""
        while self._read():
            pass
        for pipe in list(self._pipes):
            self._take(pipe, b"")
        _, status, usage = os.wait4(self._process.pid, 0)
        self._process.returncode = code = os.waitstatus_to_exitcode(status)
        self.peak_memory = 1024 * max(usage.ru_maxrss, _least_telling_kib())
        if code < 0:
            death = OutOfMemory if code == -signal.SIGKILL else Crashed
            raise death(f"{self._name} died of signal {-code} ({signal.strsignal(-code)})")
        if code:
            raise blame(f"{self._name} exited with status {code}")

    def _read(self) -> bool:
        """Take in some output. False at its end, which is the program's even if a child of it holds the pipe."""
        has_ended = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        for pipe in select.select(list(self._pipes), [], [], 0 if has_ended else _POLL_SECONDS)[0]:
            self._take(pipe, os.read(pipe.fileno(), _TAIL_BYTES))
        return bool(self._pipes) and not has_ended

    def _take(self, pipe: IO[bytes], block: bytes) -> None:
        """An empty block is the end of the pipe."""
        if block and pipe is self._process.stdout:
            self.spoke_at = time.monotonic()
            self._tail = (self._tail + block)[-_TAIL_BYTES:]
        mask, log = self._pipes[pipe]
        log.buffer.write(mask.stream(block))
        if not block:
            pipe.close()
            del self._pipes[pipe]


def _least_telling_kib() -> int:
    """Linux starts a child's peak at its parent's. Rounding that up keeps its jitter from passing for a gain."""
    return 1 << resource.getrusage(resource.RUSAGE_SELF).ru_maxrss.bit_length()
