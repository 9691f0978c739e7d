"""Filling `best/` with the very files that were timed."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from optroute.backends.base import Backend
from optroute.errors import InputError, MachineFault
from optroute.files import first_changed, flush, hash_files, replacing_folder, sha256
from optroute.record import DEFAULT_FOLDER, RECORD, Deployment, Record, read_record, write_record
from optroute.study.confirm.confirmation import Outcome
from optroute.study.storage.builds import Build, BuildStore


def deliver(backend: Backend, builds: BuildStore, outcome: Outcome, record: Record, best: Path) -> list[str]:
    """Replace `best` in one step. The backend adds what a deployment needs to the folder and the record.

    Whatever the user has put there stays. Gives a note on each such file that had to take another name.
    """
    with replacing_folder(best) as fresh:
        if outcome.winner and record.winner:
            _copy(builds, outcome.winner.build, fresh)
            record.deploy = Deployment(**backend.deliver(record.winner.route, outcome.winner.build.details, fresh))
        if outcome.default and outcome.default is not outcome.winner:
            _copy(builds, outcome.default.build, fresh / DEFAULT_FOLDER)
        record.files = {**hash_files(fresh)}
        write_record(record, fresh)
        for entry in (*fresh.rglob("*"), fresh):
            flush(entry)
        return list(_keep_users_files(best, fresh, _delivered_files(best))) if best.is_dir() else []


def _copy(builds: BuildStore, build: Build, folder: Path) -> None:
    for name in build.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(builds.folder(build) / name, folder / name)
    if changed := first_changed(folder, build.files):
        name = str(changed.relative_to(folder))
        raise MachineFault(
            f"{name} changed on disk after it was timed, so it was not delivered. Run `optroute finish DIR`."
        )


def _delivered_files(best: Path) -> dict[Path, str | None]:
    """Without a record to tell, any file but the record may be the user's."""
    files: dict[str, str | None] = {}
    with suppress(InputError):
        files = read_record(best).files
    return {best / name: expected for name, expected in {**files, RECORD: None}.items()}


def _keep_users_files(old: Path, new: Path, delivered: Mapping[Path, str | None]) -> Iterator[str]:
    """They are linked and not moved, so the old folder stays whole until it is replaced."""
    for entry in list(old.iterdir()):
        target, is_folder = new / entry.name, entry.is_dir() and not entry.is_symlink()
        if entry.is_file() and not entry.is_symlink() and _is_optroutes(entry, target, delivered):
            continue
        if target.exists() and not (is_folder and target.is_dir()):
            names = (f"{entry.name}.kept-{number}" for number in count(1))
            target = new / next(name for name in names if not any(os.path.lexists(at / name) for at in (old, new)))
            yield f"{entry} was added or changed, and the new result needs its name. It is kept as {target.name}."
        if not is_folder:
            _link(entry, target)
            continue
        target.mkdir(exist_ok=True)
        yield from _keep_users_files(entry, target, delivered)
        if not any(file.is_relative_to(entry) for file in delivered):
            shutil.copystat(entry, target)
        elif not any(target.iterdir()):
            target.rmdir()


def _is_optroutes(file: Path, successor: Path, delivered: Mapping[Path, str | None]) -> bool:
    """A delivered file that has been edited since is the user's."""
    if file in delivered and (delivered[file] is None or delivered[file] == sha256(file)):
        return True
    return successor.is_file() and filecmp.cmp(file, successor, shallow=False)


def _link(file: Path, target: Path) -> None:
    try:
        os.link(file, target, follow_symlinks=False)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(file, target, follow_symlinks=False)
        if not target.is_symlink():
            flush(target)
