"""A study as it lies on disk, for reading. It may be running."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

from optroute.record import FORMAT
from optroute.study import ranking
from optroute.study.storage.folder import StudyFolder, is_current
from optroute.study.trial import Trial, count_failures

SETTING_UP = "setting-up"
_NO_VERDICT = {"verdict": None, "speedup": None}


class StoredStudy:
    def __init__(self, path: str | Path) -> None:
        self.folder = StudyFolder(path)
        with closing(self.folder.open()) as store:
            self.header, self.trials, self.state = store.header, store.trials, store.state
        self.step = self.folder.step()
        self.record = self.folder.read_record()
        self.spent = self.folder.read_spent(self.trials)

    @property
    def default(self) -> Trial | None:
        return self.trials[0] if self.trials else None

    @property
    def status(self) -> str:
        """`setting-up`, `running`, `finished`, or `stopped` where `best/` is missing or older than the last trial."""
        if self.step:
            return SETTING_UP
        if self.folder.is_running():
            return "running"
        return "finished" if is_current(self.record, self.trials) else "stopped"

    def logs(self) -> dict[int, str]:
        with closing(self.folder.open()) as store:
            return store.logs()

    def summary(self) -> dict[str, Any]:
        settings, best = self.state.get("settings", {}), ranking.best(self.trials)
        several_goals = len(self.header.objective.goals) > 1
        return {
            "format": FORMAT,
            "status": self.status,
            "step": self.step,
            "backend": self.header.backend,
            "sampler": self.state.get("sampler"),
            "objective": self.header.objective.to_json(),
            "knobs": sum(len(knob.values) > 1 for knob in self.header.space),
            "trials": len(self.trials),
            "trial_limit": settings.get("trials"),
            "failures": count_failures(self.trials),
            "spent_seconds": self.spent,
            "budget_seconds": settings.get("budget"),
            "default": _brief(self.default),
            "best": _brief(best),
            "unconfirmed_gain": ranking.gain(self.default, best),
            "front": [_brief(trial) for trial in ranking.front(self.trials)] if several_goals else [],
            **(self.record.model_dump(include={"verdict", "speedup"}) if self.record else _NO_VERDICT),
        }


def summary_before_the_store(step: str) -> dict[str, Any]:
    """A new study has no store until its set-up has ended."""
    return {"format": FORMAT, "status": SETTING_UP, "step": step, "trials": 0, "best": None, **_NO_VERDICT}


def _brief(trial: Trial | None) -> dict[str, Any] | None:
    if trial is None:
        return None
    outcome = {"values": list(trial.values), "failure": trial.failure, "message": trial.message}
    return {"trial": trial.number, **outcome, "changes": trial.changes, "route": trial.route}
