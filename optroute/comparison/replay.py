"""A search in which every trial's outcome and time are looked up, so that nothing is built."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from optroute.report.comparison import Run
from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History, Observation
from optroute.space import Key, Space


@dataclass(frozen=True)
class Answer:
    cost: float | None
    seconds: float
    failure: str | None = None
    artifact: float | None = None
    """Equal for routes that build the same thing."""
    true_cost: float | None = None
    """Without the noise, where that is known."""


def replay(
    name: str,
    sampler: RouteSampler,
    space: Space,
    answer_to: Callable[[Key], Answer],
    trials: int | None,
    budget: float | None,
) -> Run:
    """A trial that would end after the budget does not count."""
    seen: list[Observation] = []
    answers: list[Answer] = []
    clock, builders = [0.0], dict[float, Key]()
    while trials is None or len(seen) < trials:
        trials_left = None if trials is None else trials - len(seen)
        key = sampler.propose(History(space, tuple(seen), (), trials_left, budget and budget - clock[-1]))
        if key is None:
            break
        answer = answer_to(key)
        if budget and clock[-1] + answer.seconds > budget:
            break
        first = key if answer.artifact is None else builders.setdefault(answer.artifact, key)
        seen.append(Observation(key, answer.cost, answer.failure, answer.seconds, None if first == key else first))
        answers.append(answer)
        clock.append(clock[-1] + answer.seconds)
    costs = [math.nan if answer.cost is None else answer.cost for answer in answers]
    truths = [
        cost if answer.true_cost is None else answer.true_cost for cost, answer in zip(costs, answers, strict=True)
    ]
    return Run(name, costs, clock[1:], truths)
