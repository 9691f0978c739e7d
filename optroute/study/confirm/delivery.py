"""Filling `best/` with the very files that were timed."""

from __future__ import annotations

import shutil
from pathlib import Path

from optroute.backends.base import Backend
from optroute.errors import MachineFault
from optroute.files import first_changed, flush, replace_folder, to_json, write_atomically
from optroute.record import DEFAULT_FOLDER, RECORD, Deployment, Record
from optroute.study.confirm.confirmation import Outcome
from optroute.study.storage.builds import Build, BuildStore


def deliver(backend: Backend, builds: BuildStore, outcome: Outcome, record: Record, best: Path) -> None:
    """Replace `best` in one step. The backend adds what a deployment needs to the folder and the record."""
    fresh = best.with_name(f".{best.name}.partial")
    shutil.rmtree(fresh, ignore_errors=True)
    fresh.mkdir()
    if outcome.winner and record.winner:
        _copy(builds, outcome.winner.build, fresh)
        record.deploy = Deployment(**backend.deliver(record.winner.route, outcome.winner.build.details, fresh))
    if outcome.default and outcome.default is not outcome.winner:
        _copy(builds, outcome.default.build, fresh / DEFAULT_FOLDER)
    write_record(record, fresh)
    for entry in (*fresh.rglob("*"), fresh):
        flush(entry)
    replace_folder(fresh, best)


def write_record(record: Record, best: Path) -> None:
    write_atomically(best / RECORD, f"{to_json(record.to_json(), indent=2)}\n".encode())


def _copy(builds: BuildStore, build: Build, folder: Path) -> None:
    for name in build.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(builds.folder(build) / name, folder / name)
    if changed := first_changed(folder, build.files):
        name = str(changed.relative_to(folder))
        raise MachineFault(
            f"{name} changed on disk after it was timed, so it was not delivered. Run `optroute finish DIR`."
        )
