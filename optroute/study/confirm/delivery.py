"""Filling `best/` with the very files that were timed."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from optroute.errors import MachineFault
from optroute.files import first_changed, flush, replace_folder, to_json
from optroute.study.confirm.confirmation import Outcome
from optroute.study.confirm.remeasure import Candidate
from optroute.study.state import Study
from optroute.study.storage.folder import DEFAULT_FOLDER, RECORD


def deliver(study: Study, outcome: Outcome, record: dict[str, Any], best: Path) -> None:
    """Replace `best` in one step. The backend adds what a deployment needs to the folder and the record."""
    fresh = best.with_name(f".{best.name}.partial")
    shutil.rmtree(fresh, ignore_errors=True)
    fresh.mkdir()
    if outcome.winner:
        _copy(study, outcome.winner, fresh)
        route = study.space.decode(outcome.winner.build.key)
        record["deploy"] = study.plan.backend.deliver(route, outcome.winner.build.details, fresh)
    if outcome.default and outcome.default is not outcome.winner:
        _copy(study, outcome.default, fresh / DEFAULT_FOLDER)
    (fresh / RECORD).write_text(to_json(record, indent=2) + "\n", encoding="utf-8")
    for entry in (*fresh.rglob("*"), fresh):
        flush(entry)
    replace_folder(fresh, best)


def _copy(study: Study, candidate: Candidate, folder: Path) -> None:
    for name in candidate.build.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(study.builds.folder(candidate.build) / name, folder / name)
    if changed := first_changed(folder, candidate.build.files):
        name = str(changed.relative_to(folder))
        raise MachineFault(f"{name} changed on disk between its build and its delivery, so it was not delivered.")
