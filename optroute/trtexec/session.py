"""One `optroute trtexec` command, made ready to run as a study."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

from optroute.api.dry_run import space_of
from optroute.errors import InputError
from optroute.samplers import SWEEPS
from optroute.settings import Settings
from optroute.space import Space, sweep
from optroute.space.catalogue import Catalogue
from optroute.space.expression import route_text
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.study.trial import Trial
from optroute.study.tuning_cache import TuningCache
from optroute.text import counted
from optroute.trtexec import resume
from optroute.trtexec.builder_flags import pins_within
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.installation import ask_tensorrt
from optroute.trtexec.io_formats import check_io_formats
from optroute.trtexec.outputs import Outputs, check_targets, header_of
from optroute.trtexec.translation import translate, trial_limit
from optroute.workers.scratch import private_folder


@dataclass(frozen=True)
class Session:
    settings: Settings
    folder: StudyFolder
    outputs: Outputs
    finished: Sequence[Trial] = ()
    """The trials that the study has already."""


def dry_run(line: CommandLine, listener: Listener) -> Iterator[str]:
    """Check all input, and give the routes in the order in which they would be built."""
    settings = Settings.read(translate(line))
    check_targets(line, line.cache_path)
    settings, _, space = _settings(line, settings, listener, runs=False)
    space_of(settings, None, listener)
    if space is None:
        return iter([""])
    keys = sweep.fast_keys(space) if line.search == "fast" else sweep.full_keys(space)
    others = (key for key in keys if key != space.default_key)
    return (route_text(space.decode(key)) for key in chain([space.default_key], others))


@contextmanager
def open_session(line: CommandLine, listener: Listener) -> Iterator[Session]:
    path, cache = line.cache_path, None
    if path and "--continue" in line:
        cache = TuningCache.read(path)
        line = resume.replayed(cache, path)
        if cache.unreadable:
            listener.warn(f"{path} has {counted(cache.unreadable, 'unreadable line')}. Their routes are built again.")
        listener.note(f"Resuming this command: {shlex.join(line.to_arguments())}")
    settings = Settings.read(translate(line))
    check_targets(line, path)
    if path and path.exists() and cache is None:
        cache = resume.same_search(line, settings.routes or "", path)
    settings, catalogue, space = _settings(line, settings, listener, runs=True)
    header = header_of(line, settings.routes or "", catalogue)
    if path is None:
        listener.note("No tuning cache is written, so nothing of this run is kept but the files that you named.")
        with private_folder() as scratch:
            yield Session(settings, StudyFolder(scratch), Outputs(line, None, TuningCache(header, [])))
        return
    folder = StudyFolder(f"{path}.study")
    if cache is None or not resume.has_its_study(cache, folder):
        _start_study(folder, cache, header, listener)
    start = TuningCache(header, resume.imported_rows(folder))
    if start.rows:
        skipped = resume.remainder(start, space) if space and line.search in SWEEPS else {}
        settings = settings.updated({"from_": folder.path / resume.IMPORTED, **skipped})
    listener.note(f"The study is in {folder.path}. If it stops, resume it with --continue --tuningCacheFile={path}")
    finished = StoredStudy(folder.path).trials if folder.exists() else ()
    yield Session(settings, folder, Outputs(line, path, start), finished)


def _settings(
    line: CommandLine, settings: Settings, listener: Listener, runs: bool
) -> tuple[Settings, Catalogue | None, Space | None]:
    """The settings with their number of trials, TensorRT's catalogue, and the space of the expression."""
    for note in line.notes:
        listener.warn(note)
    installed = ask_tensorrt(line, settings.place(), runs)
    pins, notes = pins_within(line, installed.builder_knobs, installed.version)
    for note in notes:
        listener.warn(note)
    assert settings.model
    check_io_formats(line, settings.model, installed.version)
    catalogue, expression = installed.catalogue, line.expression()
    space = Space(expression.knobs(catalogue)) if expression and catalogue else None
    trials = trial_limit(line.search, space, bool(settings.deadline))
    return Settings.read({**translate(line), "pin": pins, "trials": trials}), catalogue, space


def _start_study(folder: StudyFolder, cache: TuningCache | None, header: dict[str, Any], listener: Listener) -> None:
    if cache and (then := cache.header.get("tuner_version")) not in (None, header["tuner_version"]):
        raise InputError(
            f"The cache was made with tuner version {then}, and this TensorRT has {header['tuner_version'] or 'none'}. "
            "Start a new search, or learn from the cache with `optroute tune --from`."
        )
    if older := resume.set_aside(folder):
        listener.warn(f"{folder.path} held the study of another tuning cache, which has been moved to {older}.")
    if cache and cache.rows:
        folder.path.mkdir(exist_ok=True)
        cache.write(folder.path / resume.IMPORTED)
        listener.warn(
            f"The cache has {counted(len(cache.rows), 'trial')}, but does not say which GPU or which version of the "
            "model they ran on. So they only guide the search, and the winner is built, checked and timed here."
        )
