"""Building one route and measuring one build, on a device."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from optroute.backends.base import Backend, Built, Check, Measurement, Request
from optroute.errors import Crashed, InputError, RouteFailed, TimedOut
from optroute.files import hash_files
from optroute.objective import Objective
from optroute.space import Key, Space
from optroute.study.storage.builds import Build, BuildStore
from optroute.study.watch import WatchedFiles
from optroute.workers.blame import fault_of_disk
from optroute.workers.device import Device, Job, Role


@dataclass(frozen=True)
class Measured:
    measurement: Measurement
    costs: tuple[float, ...]
    seconds: float
    start_seconds: float = 0.0


@dataclass(frozen=True)
class SearchTiming:
    """Where a timing of the search may stop early. The fields are those of `Request`."""

    give_up_above: float | None = None
    shape_factors: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluator:
    backend: Backend
    space: Space
    objective: Objective
    builds: BuildStore
    caches: Path | None
    device: Device
    watched: Sequence[WatchedFiles] = ()
    timeout: float | None = None
    cancel: threading.Event | None = None

    def keep_ready(self, role: Role, count: int) -> None:
        self.device.keep_ready(role, self.backend.warm_up_for(role), count)

    def build(self, key: Key, alone: bool = False, cached: bool = False, fresh: bool = True) -> Build:
        """The caller keeps or discards the build in the build store."""
        if self.backend.artifact_name is None:
            return Build(key)
        folder = self.builds.new_folder()
        artifact = folder / self.backend.artifact_name
        call = partial(self.backend.build, self.space.decode(key), artifact, self.caches if cached else None)
        try:
            with self._of_unchanged_files(), _blaming_the_disk(folder):
                shares_worker = self.backend.keeps_builders and not fresh
                job = Job(call, "build", self.timeout, writes=folder, shares_worker=shares_worker)
                done = self.device.run(job, self.cancel)
                files = hash_files(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        built: Built = done.value
        build = Build(key, folder.name, files, built.fingerprint, done.seconds, done.peak_memory, alone, built.details)
        return replace(build, cores=done.cores, in_used_worker=done.in_used_worker)

    def measure(self, build: Build, check: Check = "none", search: SearchTiming | None = None) -> Measured:
        folder = self.builds.folder(build)
        artifact = folder / (self.backend.artifact_name or "")
        route = self.space.decode(build.key)
        request = Request(route, artifact, check, self.objective.metrics, None, build.details)
        if search:
            request = replace(request, in_search=True, **vars(search))
        job = Job(partial(self.backend.measure, request), "measure", self.timeout, reads=folder)
        with self._of_unchanged_files(), _blaming_the_disk(folder) if build.name else nullcontext():
            done = self.device.run(job, self.cancel)
        return Measured(done.value, self.objective.costs(done.value.metrics), done.seconds, done.start_seconds)

    @contextmanager
    def _of_unchanged_files(self) -> Iterator[None]:
        """Neither a result nor a failure counts if the user's files have changed by the job's end."""
        try:
            yield
        except (RouteFailed, InputError):
            self._check_files()
            raise
        self._check_files()

    def _check_files(self) -> None:
        for files in self.watched:
            files.check()


def may_be_the_builders_fault(failure: RouteFailed, build: Build | None) -> bool:
    """Whether a builder that had built before failed, or made an artifact that does not run."""
    does_not_run = isinstance(failure, Crashed | TimedOut)
    return failure.in_used_worker or (build is not None and build.in_used_worker and does_not_run)


@contextmanager
def _blaming_the_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except (RouteFailed, OSError) as error:
        if fault := fault_of_disk(error, folder):
            raise fault from error
        raise
