"""Anyone's Optuna study, seen as a history of routes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optroute.samplers.history import History, Observation
from optroute.samplers.scalarising import scalarised
from optroute.space import Key, Knob, Space

Distributions = Mapping[str, BaseDistribution]

_MOST_POINTS = 1025


def search_space(study: Study) -> dict[str, BaseDistribution]:
    """Every parameter that a trial has asked for, unless its range changes from trial to trial."""
    found: dict[str, BaseDistribution] = {}
    changing = set()
    for trial in study.get_trials(deepcopy=False):
        for name, distribution in trial.distributions.items():
            if found.setdefault(name, distribution) != distribution:
                changing.add(name)
    return {name: found[name] for name in sorted(found) if name not in changing and not found[name].single()}


def history_of(
    study: Study, current: FrozenTrial, space: Distributions, proposed: Mapping[int, Mapping[str, Any]], seed: int
) -> History:
    """The first trial stands for the default route.

    A parameter that a trial has not asked for counts as what was `proposed` to it, or else as the default.
    """
    trials = [
        trial
        for trial in study.get_trials(deepcopy=False)
        if trial.number != current.number and trial.state != TrialState.WAITING
        if trial.params or trial.number in proposed
    ]
    axes = {name: _axis(distribution) for name, distribution in space.items()}
    given = [{**proposed.get(trial.number, {}), **trial.params} for trial in trials]
    defaults = {name: axis.position(given[0][name]) if given and name in given[0] else 0 for name, axis in axes.items()}
    keys = [
        tuple(axis.position(params[name]) if name in params else defaults[name] for name, axis in axes.items())
        for params in given
    ]
    finished = [(key, trial) for key, trial in zip(keys, trials, strict=True) if trial.state.is_finished()]
    costs = _costs(study, [trial for _, trial in finished], seed, current.number)
    return History(
        Space(_knob(name, space[name], defaults[name]) for name in space),
        [
            Observation(key, cost, "crash" if cost is None else None)
            for (key, _), cost in zip(finished, costs, strict=True)
        ],
        [key for key, trial in zip(keys, trials, strict=True) if trial.state == TrialState.RUNNING],
    )


def params_of(key: Key, space: Distributions) -> dict[str, Any]:
    return {name: _axis(space[name]).values[position] for name, position in zip(space, key, strict=True)}


def draw(seed: int, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
    sampler = RandomSampler(zlib.crc32(f"{seed} {trial.number} {name}".encode()))
    return sampler.sample_independent(study, trial, name, distribution)


def _costs(study: Study, trials: Sequence[FrozenTrial], seed: int, proposal: int) -> list[float | None]:
    signs = [-1 if direction == StudyDirection.MAXIMIZE else 1 for direction in study.directions]
    costs = [
        [sign * value for sign, value in zip(signs, trial.values, strict=True)] if _is_eligible(trial) else []
        for trial in trials
    ]
    if len(signs) > 1:
        return scalarised(costs, seed, proposal)
    worst = max((own[0] for own in costs if own), default=None)
    # A trial that a pruner stopped was poor, not broken.
    was_poor = [trial.state == TrialState.PRUNED and bool(trial.intermediate_values) for trial in trials]
    return [own[0] if own else worst if poor else None for own, poor in zip(costs, was_poor, strict=True)]


def _is_eligible(trial: FrozenTrial) -> bool:
    is_complete = trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values))
    return is_complete and all(excess <= 0 for excess in trial.constraints.values())


@dataclass(frozen=True)
class _Axis:
    """The values that a parameter is searched over."""

    distribution: BaseDistribution
    values: Sequence[Any]
    borders: np.ndarray | None = None
    """For a range, the points halfway between its values."""

    def position(self, value: Any) -> int:
        if self.borders is None:
            return int(self.distribution.to_internal_repr(value))
        return int(self.borders.searchsorted(value))


@lru_cache(maxsize=4096)
def _axis(distribution: BaseDistribution) -> _Axis:
    if isinstance(distribution, CategoricalDistribution):
        return _Axis(distribution, distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high, step = float(distribution.low), float(distribution.high), distribution.step
    points: np.ndarray = (np.geomspace if distribution.log else np.linspace)(low, high, _MOST_POINTS)
    if step is not None:
        last = round((high - low) / step)
        points = low + step * (np.arange(last + 1) if last < _MOST_POINTS else np.round((points - low) / step))
    points = np.unique(np.clip(points, low, high))
    values = [int(point) for point in points] if isinstance(distribution, IntDistribution) else points.tolist()
    return _Axis(distribution, values, (points[1:] + points[:-1]) / 2)


@lru_cache(maxsize=4096)
def _knob(name: str, distribution: BaseDistribution, default: int) -> Knob:
    """Choices can be anything, so unless they are distinct numbers, labels without an order stand in for them."""
    values = _axis(distribution).values
    are_numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
    if not are_numbers or len(set(values)) < len(values):
        values = [f"choice {position}" for position in range(len(values))]
    return Knob(name, values, values[default])
