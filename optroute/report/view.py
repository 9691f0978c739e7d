"""What a report reads, whether the study lies in a folder or came back from `minimize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.measure.objective import Objective
from optroute.space import Space
from optroute.study.result import Result
from optroute.study.stored import StoredStudy
from optroute.study.trial import Trial


@dataclass(frozen=True)
class View:
    space: Space
    trials: Sequence[Trial]
    objective: Objective
    record: dict[str, Any] | None
    spent: float
    backend: str = "function"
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
        header = stored.header
        return cls(
            header.space, stored.trials, header.objective, stored.record, stored.spent, header.backend, stored.state
        )

    @classmethod
    def _of_result(cls, result: Result) -> View:
        last, record = result.trials[-1], result.record
        if record:
            objective = Objective.parse(record["objective"]["goals"])
            return cls(last.space, result.trials, objective, record, record["study"]["spent_seconds"])
        # Without a record the goals have no names, but a cost's sign still tells its direction.
        passed = next((trial for trial in result.trials if all(trial.values or [0])), last)
        ways = ["min" if value * cost > 0 else "max" for value, cost in zip(passed.values, passed.costs, strict=True)]
        goals = [f"{way}:value{'' if at == 1 else f'_{at}'}" for at, way in enumerate(ways, 1)]
        return cls(last.space, result.trials, Objective.parse(goals), None, last.spent)

    @property
    def default(self) -> Trial | None:
        return self.trials[0] if self.trials else None


Source = str | Path | Result | StoredStudy | View
