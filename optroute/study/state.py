"""One run's view of a study, which the search and the confirmation share."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from optroute.samplers.base import RouteSampler
from optroute.samplers.history import History, Observation
from optroute.samplers.scalarising import scalarised
from optroute.space import Key, Space
from optroute.study import ranking
from optroute.study.budget import Budget
from optroute.study.evaluator import Evaluator
from optroute.study.events import Listener, Status
from optroute.study.observations import ObservationCache
from optroute.study.plan import Plan
from optroute.study.storage.builds import Build, BuildStore
from optroute.study.storage.store import Store
from optroute.study.trial import Trial, count_failures
from optroute.workers.device import Device

KEPT_LEADERS = 6
_KEPT_OF_FRONT = 8
_FIRST_TIMEOUT = 2 * 3600.0
_LEAST_TIMEOUT = 20.0
_TIMEOUT_FACTOR = 10


@dataclass
class Study:
    plan: Plan
    store: Store
    builds: BuildStore
    caches: Path | None
    budget: Budget
    sampler: RouteSampler
    listener: Listener
    devices: list[Device]
    """Those that have not been lost."""
    phase: str = "searching"
    running: int = 0
    warnings: list[str] = field(default_factory=list)
    _observed: ObservationCache = field(default_factory=ObservationCache)
    _order: tuple[list[Observation], list[int]] = field(default_factory=lambda: ([], []))

    @property
    def space(self) -> Space:
        return self.store.header.space

    @property
    def trials(self) -> Sequence[Trial]:
        return self.store.trials

    @property
    def default(self) -> Trial | None:
        return self.trials[0] if self.trials else None

    @property
    def builds_artifacts(self) -> bool:
        return self.plan.backend.artifact_name is not None

    def warn(self, text: str) -> None:
        """Tell the user once, and keep it for the record."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.listener.warn(text)

    def evaluator(self, device: Device, cancel: threading.Event | None = None) -> Evaluator:
        plan = self.plan
        return Evaluator(
            plan.backend, self.space, plan.objective, self.builds, self.caches, device, self.timeout(), cancel
        )

    def builds_of(self, key: Key) -> list[Build]:
        return self.builds.of(key) if self.builds_artifacts else [Build(key)]

    def history(
        self, pending: Sequence[Key] = (), trials_left: int | None = None, seconds_left: float = math.inf
    ) -> History:
        """For a proposal. With several objectives, each proposal sees its own mix of them."""
        observations = self._observed.of(self.trials)
        if len(self.plan.objective.goals) > 1:
            costs = scalarised(
                [trial.costs for trial in self.trials], self.sampler.seed, len(self.trials) + len(pending)
            )
            observations = [replace(seen, cost=cost) for seen, cost in zip(observations, costs, strict=True)]
        seconds = None if math.isinf(seconds_left) else seconds_left
        prior = self.plan.prior.observations
        return History(self.space, observations, pending, trials_left, seconds, prior, self._observed.keys)

    def recommended(self) -> list[Trial]:
        """The trials that did not fail, in the sampler's order of merit on the first objective."""
        if (observations := self._observed.of(self.trials)) != self._order[0]:
            history = History(self.space, observations, prior=self.plan.prior.observations)
            self._order = observations, self.sampler.rank(history)
        return [self.trials[position] for position in self._order[1]]

    def tidy(self) -> None:
        """Drop the builds that are out of the running."""
        if not self.builds_artifacts:
            return
        wanted = ranking.leaders(self.trials, KEPT_LEADERS)
        wanted += ranking.shortest_near_best(self.trials)
        for group in {knob.group for knob in self.space if knob.group}:
            wanted += ranking.leaders(self.trials_without(group), 1)
        if len(self.plan.objective.goals) > 1:
            front = ranking.front(self.trials)
            wanted += front[:: math.ceil(len(front) / _KEPT_OF_FRONT) or 1]
        self.builds.keep_only({self.space.default_key, *(trial.key for trial in wanted)})

    def trials_without(self, group: str) -> list[Trial]:
        """The trials that leave a group of knobs alone."""
        held = [(at, self.space.default_key[at]) for at, knob in enumerate(self.space) if knob.group == group]
        return [trial for trial in self.trials if all(trial.key[at] == default for at, default in held)]

    def status(self) -> Status:
        trials = list(self.trials)
        best = ranking.best(trials)
        return Status(
            phase=self.phase,
            spent=self.budget.spent(),
            budget=self.budget.total,
            trials=len(trials),
            trial_limit=self.plan.limits.trials,
            failures=count_failures(trials),
            running=self.running,
            best=best,
            gain=ranking.gain(self.default, best),
        )

    def timeout(self) -> float:
        """For a build or a run that starts now."""
        if self.plan.limits.trial_timeout is not None:
            return self.plan.limits.trial_timeout
        yardstick = next((trial for trial in self.trials if trial.failure in (None, "accuracy", "limit")), None)
        return _FIRST_TIMEOUT if yardstick is None else max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * yardstick.seconds)
