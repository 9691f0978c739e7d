"""Each finished trial as one short line."""

from __future__ import annotations

from optroute.objective import Objective, goal_figures
from optroute.space import Value
from optroute.study.trial import Trial
from optroute.text import change_words, printable
from optroute.units import format_duration

WIDTH = 120
_LONGEST_OUTCOME = 52


class TrialLines:
    """Puts first the changes that seem to matter most, going by the trials that it has been shown."""

    def __init__(self) -> None:
        self._baseline: float | None = None
        self._effects: dict[tuple[str, Value], float] = {}

    def line(self, trial: Trial, objective: Objective) -> str:
        if trial.failure:
            outcome = f"failed ({trial.failure}: {_cut(' '.join(trial.message.split()), _LONGEST_OUTCOME)})"
        else:
            self._learn(trial)
            outcome = _cut(goal_figures(objective, trial.values, trial.metrics), _LONGEST_OUTCOME)
            outcome += "" if trial.same_as is None else f" (same file as trial {trial.same_as})"
        start = f"Trial {trial.number}: {outcome} in {format_duration(trial.seconds)}, "
        return start + _fitted(change_words(dict(self._ordered(trial))), WIDTH - len(start))

    def _learn(self, trial: Trial) -> None:
        """What the known changes do not explain is shared among the new ones, or among all if none is new."""
        self._baseline = trial.costs[0] if self._baseline is None else self._baseline
        changes = list(trial.changes.items())
        unexplained = trial.costs[0] - self._baseline - sum(self._effects.get(change, 0.0) for change in changes)
        suspects = [change for change in changes if change not in self._effects] or changes
        for change in suspects:
            self._effects[change] = self._effects.get(change, 0.0) + unexplained / len(suspects)

    def _ordered(self, trial: Trial) -> list[tuple[str, Value]]:
        """A change that has never been part of a working route is the first suspect for a failure."""
        return sorted(trial.changes.items(), key=lambda change: -abs(self._effects.get(change, float("inf"))))


def _fitted(changes: list[str], room: int) -> str:
    for shown in range(min(len(changes), room), 0, -1):
        text = printable(" ".join(changes[:shown]))
        more = f" and {len(changes) - shown} more" if changes[shown:] else ""
        if len(text + more) <= room or shown == 1:
            return _cut(text, room - len(more)) + more
    return "the default route"


def _cut(text: str, room: int) -> str:
    text = printable(text)
    return text if len(text) <= room else text[: max(room - 3, 0)] + "..."
