"""A device on a node of a Ray cluster. Files travel with the jobs that name them."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from optroute.errors import Cancelled, DeviceLost, InputError, MachineFault, OutOfMemory
from optroute.workers.device import Device, Done, Job, JobKind, Resources
from optroute.workers.ray.file_sync import Stamp, files_in, pack, read_block, sources_in, unpack, write_block

_POLL_SECONDS = 0.1
_DYING_SECONDS = 1.5
_CLOSING_SECONDS = 2.0
_MOST_FOLDER_BYTES = 2**30
_MOST_FOLDER_FILES = 10_000


class RayDevice(Device):
    def __init__(self, actor: Any, name: str, host: str, resources: Resources, pause_builds: bool) -> None:
        self.name, self.host, self.pauses_builds = name, host, pause_builds
        self._actor, self._resources = actor, resources
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        self._sent_folders: set[Path] = set()
        self._builds: set[Path] = set()

    def run(self, job: Job, cancel: threading.Event | None = None) -> Done:
        packed, paths = pack(job)
        absent = [path for path in paths if not path.exists()]
        self._send_files(job, paths, cancel)
        number = next(self._numbers)
        try:
            outcome = unpack(self._ask("run", number, packed, cancel=cancel))
        except BaseException:
            self._actor.cancel.remote(number)
            raise
        if isinstance(outcome, OutOfMemory):  # A node that is going down may kill its workers first.
            time.sleep(_DYING_SECONDS)
            self._ask("resources", cancel=cancel)
        if isinstance(outcome, Exception):
            raise outcome
        for file, stamp in self._ask("stamps", absent, job.writes, cancel=cancel).items():
            for offset in stamp.offsets():
                write_block(file, offset, self._ask("read", file, offset, cancel=cancel), stamp)
        return outcome

    def keep_ready(self, kind: JobKind, warm_up: Callable[[], None] | None, count: int) -> None:
        self._actor.keep_ready.remote(kind, warm_up, count)

    def capacity(self, bytes_per_build: int, cores_per_build: int = 1) -> int:
        return self._resources.builds(bytes_per_build, cores_per_build)

    def close(self) -> None:
        with suppress(RayError):
            ray.get(self._actor.close.remote(), timeout=_CLOSING_SECONDS)

    def _send_files(self, job: Job, paths: set[Path], cancel: threading.Event | None) -> None:
        """A folder of the user's is sent once. A build stays on the node for as long as the driver keeps it."""
        with self._sending:
            builds = {folder for folder in (job.reads, job.writes) if folder}
            dropped = {folder for folder in self._builds if not folder.exists()}
            self._builds = (self._builds | builds) - dropped
            folders = {path for path in paths - builds - self._sent_folders if path.is_dir()}
            files = [path for path in paths if path.is_file()] + (files_in(job.reads) if job.reads else [])
            stamps = {file: Stamp.of(file) for file in files}
            for folder in folders:
                stamps |= _stamps_of_sources(folder)
            needed = folders | builds | {path.parent for path in paths}
            for file in self._ask("prepare", stamps, needed, dropped, cancel=cancel):
                for offset in stamps[file].offsets():
                    self._ask("write", file, offset, read_block(file, offset), stamps[file], cancel=cancel)
            self._sent_folders |= folders

    def _ask(self, method: str, *arguments: Any, cancel: threading.Event | None) -> Any:
        try:
            answer = getattr(self._actor, method).remote(*arguments)
            while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
                if cancel and cancel.is_set():
                    raise Cancelled
            return ray.get(answer)
        except RayTaskError as error:
            raise MachineFault(f"On {self.name}: {type(error.cause).__name__}: {error.cause}") from error
        except (RayError, ConnectionError) as error:
            raise DeviceLost(f"The node of {self.name} does not answer ({type(error).__name__}).") from error


def _stamps_of_sources(folder: Path) -> dict[Path, Stamp]:
    stamps = {file: Stamp.of(file) for file in itertools.islice(sources_in(folder), _MOST_FOLDER_FILES + 1)}
    if len(stamps) > _MOST_FOLDER_FILES or sum(stamp.size for stamp in stamps.values()) > _MOST_FOLDER_BYTES:
        raise InputError(
            f"{folder} would be copied to every node, and holds over {_MOST_FOLDER_BYTES // 2**30} GiB or "
            f"{_MOST_FOLDER_FILES:,} files. Move the study file and what it needs to a folder of their own."
        )
    return stamps
