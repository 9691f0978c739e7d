"""What a study's trials say about its knobs."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.samplers.history import History, Observation
from optroute.samplers.importance import Importance
from optroute.study.trial import Trial


def importance_of(trials: Sequence[Trial], goal: int = 0) -> Importance:
    """The effects on one objective, and the causes of failure. The same trials always give the same answer."""
    from optroute.samplers.auto.explaining import explain  # SciPy and Optuna take a second to import.

    if not trials:
        return Importance()
    costs = [trial.costs[goal] if trial.costs else None for trial in trials]
    return explain(History(trials[0].space, observations(trials, costs)))


def observations(trials: Sequence[Trial], costs: Sequence[float | None] | None = None) -> list[Observation]:
    """Trials as samplers see them, by their first objective unless `costs` are given."""
    costs = [trial.costs[0] if trial.costs else None for trial in trials] if costs is None else costs
    keys = {trial.number: trial.key for trial in trials}
    return [
        Observation(
            trial.key, cost, trial.failure, trial.seconds, None if trial.same_as is None else keys[trial.same_as]
        )
        for trial, cost in zip(trials, costs, strict=True)
    ]
