"""The script that starts a worker and outlives it, so that nothing else does.

It keeps the tail of the worker's output. When its standard input closes, which the kernel sees to even if the study
is killed, it ends every descendant and reports. It imports only the standard library.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import resource
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

LOG_TAIL_BYTES, _BLOCK = 4000, 2**16
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main() -> None:
    channel, search_path = int(sys.argv[1]), json.loads(sys.argv[2])
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    log, log_inlet = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(log)
        _become_worker(channel, log_inlet, search_path)
    os.close(channel)
    os.close(log_inlet)
    with suppress(OSError):
        os.setpgid(worker, worker)
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # A batch scheduler signals every process of a job.
        signal.signal(number, lambda number, _: stops.append(number))
    _tell(worker)
    tail = _follow(log)
    status = _end_all(worker)
    while block := os.read(log, _BLOCK):
        tail = (tail + block)[-_BLOCK:]
    # After a crash, Python lists its extension modules. They would push the traceback out of the tail.
    tail = (tail.rpartition(b"\nExtension modules: ")[0] or tail)[-LOG_TAIL_BYTES:]
    _tell({"status": status, "log": tail.decode(errors="replace"), "stopped": bool(stops)})
    os._exit(0)


def _become_worker(channel: int, log_inlet: int, search_path: list[str]) -> None:
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log_inlet, 1)
    os.dup2(log_inlet, 2)
    os.set_inheritable(channel, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # When memory runs out, the kernel should take a worker and not the study.
        Path("/proc/self/oom_score_adj").write_text("1000")
    sys.path[:] = search_path
    gc.disable()  # Until it has warmed up. Imports leave little garbage, and looking for it slows them.
    from optroute.workers.local.worker import serve

    serve(channel)
    os._exit(0)


def _follow(log: int) -> bytes:
    """Drain the log until the lifeline closes."""
    tail, watched = b"", [0, log]
    while 0 not in select.select(watched, [], [])[0]:
        block = os.read(log, _BLOCK)
        tail = (tail + block)[-_BLOCK:]
        watched = watched if block else [0]
    return tail


def _end_all(worker: int) -> int:
    """Kill the worker's group, then whatever left the group and so became our child. Gives the worker's status."""
    with suppress(ProcessLookupError):
        os.killpg(worker, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    with suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)
                select.select([], [], [], 0.005)
    return status


def _children() -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(stat.parent.name))
    return children


def _tell(message: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


if __name__ == "__main__":
    main()
