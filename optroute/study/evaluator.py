"""Building one route and measuring one build, on a device."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from optroute.backends.base import Backend, Built
from optroute.errors import Crashed, InputError, RouteFailed, TimedOut
from optroute.evaluation.base import Check, Evaluation, Measurement, Request, measure
from optroute.files import digest, hash_files
from optroute.objective import Objective
from optroute.space import Key, Space
from optroute.study.storage.builds import Build, BuildStore
from optroute.study.watch import WatchedFiles
from optroute.workers.blame import fault_of_disk
from optroute.workers.device import Device, Job, JobKind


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
    evaluations: Sequence[Evaluation]
    space: Space
    objective: Objective
    builds: BuildStore
    caches: Path | None
    device: Device
    watched: Sequence[WatchedFiles] = ()
    timeout: float | None = None
    cancel: threading.Event | None = None

    def keep_ready(self, role: JobKind, count: int) -> None:
        self.device.keep_ready(role, self.backend.warm_up_for(role), count)

    def build(self, key: Key, alone: bool = False, cached: bool = False, fresh: bool = True) -> Build:
        """The caller keeps or discards the build in the build store. Unless `cached`, nothing earlier is reused."""
        if self.backend.artifact_name is None:
            return Build(key)
        built_key, may_share = self._as_built(key), cached and bool(self.backend.run_time_knobs)

        def fits(other: Build) -> bool:
            return self._as_built(other.key) == built_key and not (fresh and other.in_used_worker)

        with self.builds.turn_to_build(built_key) if may_share else nullcontext():
            copy = self.builds.copy_of(fits) if may_share else None
            build = replace(copy or self._build(built_key, alone, cached, fresh), key=key)
            if build.fingerprint and (unread := self.backend.run_time_knobs):
                # Routes that run one file differently must not share a measurement.
                of_run = digest([value for name, value in self.space.decode(key).items() if name in unread])
                build = replace(build, fingerprint=f"{build.fingerprint.partition(' ')[0]} {of_run}")
            self.builds.offer(build)
        return build

    def _as_built(self, key: Key) -> Key:
        """The route with the knobs that no build reads at their defaults."""
        unread, route = self.backend.run_time_knobs, self.space.decode(key)
        return self.space.encode({name: value for name, value in route.items() if name not in unread})

    def _build(self, key: Key, alone: bool, cached: bool, fresh: bool) -> Build:
        folder = self.builds.new_folder()
        artifact = folder / str(self.backend.artifact_name)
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
        job = Job(partial(measure, request, self.backend, self.evaluations), "measure", self.timeout, reads=folder)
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
