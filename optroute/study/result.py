"""What `minimize` and `tune` give back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from optroute.measure.stats import Speedup
from optroute.record import Record
from optroute.samplers.importance import Importance
from optroute.study import ranking
from optroute.study.observations import importance_of
from optroute.study.storage.store import Header
from optroute.study.trial import Trial


@dataclass(frozen=True)
class Result:
    """Attributes:
    best: The recommended trial, with its `route` and `value`. None if nothing was eligible.
    verdict: `faster`, `no-gain`, `default-failed` or `nothing-eligible`. None without a confirmation.
    speedup: The confirmed gain over the default, as `estimate`, `low` and `high`.
    record: The content of `best/record.json`.
    """

    best: Trial | None
    verdict: str | None = None
    speedup: Speedup | None = None
    folder: Path | None = None
    trials: Sequence[Trial] = field(default=(), repr=False)
    record: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def artifact(self) -> Path | None:
        """The delivered file."""
        artifact = Record.model_validate(self.record).artifact if self.record else None
        return self.folder / "best" / artifact.path if artifact and self.folder else None

    @property
    def front(self) -> list[Trial]:
        """The trials that no other beats on every objective, best on the first objective first."""
        return ranking.front(self.trials)

    @cached_property
    def importance(self) -> Importance:
        """Which knobs mattered (`effects`) and which made routes fail (`causes`)."""
        return importance_of(self.trials)

    @classmethod
    def from_record(cls, record: Record, header: Header, trials: Sequence[Trial], folder: Path | None) -> Result:
        best, winner = None, record.winner
        if winner:
            best = next((trial for trial in trials if trial.number == winner.trial), None)
        if winner and best is None:  # An older study's result, which is no trial of this one.
            costs = header.objective.costs(winner.metrics)
            values = tuple(goal.sign * cost for goal, cost in zip(header.objective.goals, costs, strict=True))
            best = Trial(-1, header.space, header.space.encode(winner.route), values, costs, metrics=winner.metrics)
        return cls(best, record.verdict, record.speedup, folder, tuple(trials), record.to_json())
