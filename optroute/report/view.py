"""What a report reads, whether the study lies in a folder or came back from `minimize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.objective import BARE, UNITS, Objective
from optroute.record import Context, Record
from optroute.report.wording import time_name
from optroute.samplers.importance import Importance
from optroute.space import Space
from optroute.study.observations import importance_of
from optroute.study.result import Result
from optroute.study.storage.reader import StoredStudy
from optroute.study.trial import Trial


@dataclass(frozen=True)
class View:
    space: Space
    trials: Sequence[Trial]
    objective: Objective
    record: Record | None
    spent: float
    folder: Path | None = None
    identity: dict[str, str] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Source) -> View:
        if isinstance(study, View):
            return study
        if isinstance(study, Result):
            return cls.of(study.folder) if study.folder else cls._of_result(study)
        if not isinstance(study, str | Path | StoredStudy):
            raise InputError(f"A study is its folder, or what tune or minimize gave back, not {type(study).__name__}.")
        stored = study if isinstance(study, StoredStudy) else StoredStudy(study)
        header, on_disk = stored.header, (stored.folder.path, stored.header.identity, stored.state)
        return cls(header.space, stored.trials, header.objective, stored.record, stored.spent, *on_disk)

    @classmethod
    def _of_result(cls, result: Result) -> View:
        last = result.trials[-1]
        if result.record:
            record = Record.model_validate(result.record)
            objective = Objective.parse(record.objective.goals)
            return cls(last.space, result.trials, objective, record, record.study.spent_seconds)
        # Without a record the goals have no names, but a cost's sign still tells its direction.
        passed = next((trial for trial in result.trials if all(trial.values or [0])), last)
        ways = ["min" if value * cost > 0 else "max" for value, cost in zip(passed.values, passed.costs, strict=True)]
        goals = [f"{way}:value{'' if at == 1 else f'_{at}'}" for at, way in enumerate(ways, 1)]
        return cls(last.space, result.trials, Objective.parse(goals), None, last.spent)

    @property
    def default(self) -> Trial | None:
        return self.trials[0] if self.trials else None

    @cached_property
    def context(self) -> Context:
        """The environment and the workload, which a running study has too."""
        return self.record or Context(**self.state.get("context", {}))

    @property
    def budget(self) -> float | None:
        return self.state.get("settings", {}).get("budget")

    @property
    def is_gpu_time(self) -> bool:
        return "gpu" in self.context.environment or any("gpu" in trial.device for trial in self.trials[:1])

    @property
    def time_name(self) -> str:
        return time_name(self.is_gpu_time)

    @property
    def confirmed_goal(self) -> int:
        return self.record.confirmed_goal(self.objective) if self.record else 0

    @cached_property
    def importance(self) -> Importance:
        return importance_of(self.trials)

    def goal_label(self, goal: int = 0) -> str:
        reported = next((trial.metrics for trial in self.trials if trial.metrics), {BARE: 0.0})
        name = self.objective.goals[goal].metric(reported)
        return f"{self.context.label(name)} ({UNITS[name]})" if name in UNITS else name


Source = str | Path | Result | StoredStudy | View
