"""Trials as samplers see them, and what they say about the knobs."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.samplers.history import History, Observation
from optroute.samplers.importance import Importance
from optroute.space import Key
from optroute.study.trial import Trial


class ObservationCache:
    """Follows a study's trials, so that a proposal costs no more as they pile up."""

    def __init__(self, goal: int = 0) -> None:
        self._goal = goal
        self._trials: dict[int, Trial] = {}
        self._observations: list[Observation] = []
        self.keys: set[Key] = set()

    def of(self, trials: Sequence[Trial]) -> list[Observation]:
        known = len(self._observations)
        if known > len(trials) or (known and self._trials.get(trials[known - 1].number) is not trials[known - 1]):
            self._trials, self._observations, self.keys = {}, [], set()  # Some were retracted.
        for trial in trials[len(self._observations) :]:
            original = None if trial.same_as is None else self._trials.get(trial.same_as)
            cost = trial.costs[self._goal] if trial.costs else None
            self._observations.append(
                Observation(trial.key, cost, trial.failure, trial.seconds, original.key if original else None)
            )
            self._trials[trial.number] = trial
            self.keys.add(trial.key)
        return list(self._observations)


def importance_of(trials: Sequence[Trial], goal: int = 0) -> Importance:
    """The effects on one objective, and the causes of failure. The same trials always give the same answer."""
    from optroute.samplers.auto.importance import explain  # SciPy and Optuna take a second to import.

    if not trials:
        return Importance()
    return explain(History(trials[0].space, ObservationCache(goal).of(trials)))
