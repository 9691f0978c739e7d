"""Anyone's Optuna study, seen as a history of routes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optroute.samplers.history import History, Observation
from optroute.space import Key, Knob, Space

_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


def search_space(study: Study) -> dict[str, BaseDistribution]:
    """The categorical parameters that every finished trial has."""
    trials = [trial for trial in study.get_trials(deepcopy=False, states=_FINISHED) if trial.params]
    return {
        name: distribution
        for name, distribution in (trials[0].distributions.items() if trials else ())
        if isinstance(distribution, CategoricalDistribution)
        and all(trial.distributions.get(name) == distribution for trial in trials)
    }


def history_of(study: Study, current: FrozenTrial, space: dict[str, BaseDistribution]) -> History:
    """The first trial stands for the default route."""
    sign = -1 if study.directions[0] == StudyDirection.MAXIMIZE else 1
    trials = [
        t for t in study.get_trials(deepcopy=False) if t.number != current.number and space.keys() <= t.params.keys()
    ]
    keys = [tuple(int(space[name].to_internal_repr(trial.params[name])) for name in space) for trial in trials]
    knobs = [
        Knob(name, range(len(_choices(space[name]))), default) for name, default in zip(space, keys[0], strict=True)
    ]
    return History(
        Space(knobs),
        [
            Observation(key, sign * trial.values[0])
            if trial.state == TrialState.COMPLETE
            else Observation(key, None, "crash")
            for key, trial in zip(keys, trials, strict=True)
            if trial.state in _FINISHED
        ],
        [key for key, trial in zip(keys, trials, strict=True) if trial.state == TrialState.RUNNING],
    )


def params_of(key: Key, space: dict[str, BaseDistribution]) -> dict[str, Any]:
    return {name: _choices(space[name])[index] for name, index in zip(space, key, strict=True)}


def draw(seed: int, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
    sampler = RandomSampler(zlib.crc32(f"{seed} {trial.number} {name}".encode()))
    return sampler.sample_independent(study, trial, name, distribution)


def _choices(distribution: BaseDistribution) -> Sequence[Any]:
    assert isinstance(distribution, CategoricalDistribution)
    return distribution.choices
