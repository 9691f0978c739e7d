"""A device's far end: it runs jobs as a local device does, on copies of the driver's files. Paths are the driver's."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from optroute.errors import OptrouteError
from optroute.workers.device import JobKind, Resources
from optroute.workers.local.device import LocalDevice
from optroute.workers.ray.file_sync import Stamp, files_in, pack, read_block, unpack, write_block
from optroute.workers.scratch import private_folder


class NodeActor:
    def __init__(self, pause_builds: bool, siblings: int, cores: float) -> None:
        self._stack = ExitStack()
        self._root = str(self._stack.enter_context(private_folder()))
        self._device = self._stack.enter_context(closing(LocalDevice(None, pause_builds, siblings)))
        self._cores = cores
        self._cancels: dict[int, threading.Event] = {}

    def resources(self) -> Resources:
        return Resources(min(self._cores, self._device.resources.cores), self._device.resources.memory)

    def prepare(self, files: dict[Path, Stamp], folders: set[Path], dropped: set[Path]) -> list[Path]:
        """Make the folders, remove the dropped ones, and give the files that are still to be sent."""
        for folder in dropped:
            shutil.rmtree(self._here(folder), ignore_errors=True)
        for folder in folders:
            self._here(folder).mkdir(parents=True, exist_ok=True)
        held = self.stamps(list(files), None)
        return [file for file, stamp in files.items() if held.get(file) != stamp]

    def stamps(self, files: list[Path], folder: Path | None) -> dict[Path, Stamp]:
        """The stamps of those files that are here, and of all in the folder."""
        inside = [Path("/", file.relative_to(self._root)) for file in files_in(self._here(folder))] if folder else []
        return {file: Stamp.of(self._here(file)) for file in (*files, *inside) if self._here(file).is_file()}

    def write(self, file: Path, offset: int, block: bytes, stamp: Stamp) -> None:
        write_block(self._here(file), offset, block, stamp)

    def read(self, file: Path, offset: int) -> bytes:
        return read_block(self._here(file), offset)

    def run(self, number: int, job: bytes) -> bytes:
        """Run a packed job, and give the packed `Done` or the error."""
        cancel = self._cancels.setdefault(number, threading.Event())
        try:
            return pack(self._device.run(unpack(job, self._root), cancel), self._root)[0]
        except OptrouteError as error:
            return pack(error, self._root)[0]
        finally:
            del self._cancels[number]

    def cancel(self, number: int) -> None:
        self._cancels.setdefault(number, threading.Event()).set()

    def keep_ready(self, kind: JobKind, warm_up: Callable[[], None] | None, count: int) -> None:
        self._device.keep_ready(kind, warm_up, count)

    def close(self) -> None:
        self._stack.close()

    def _here(self, path: Path) -> Path:
        return Path(f"{self._root}{path}")
