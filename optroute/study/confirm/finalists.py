"""Who enters the confirmation."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optroute.errors import AccuracyFailed, InputError, LimitExceeded, RouteFailed
from optroute.measure.paired_test import FIRST_LOOK, QUICK_LOOK, ArmTimer, OutOfTime, sequential_paired_test
from optroute.measure.stats import log_gain
from optroute.space import Key, Space
from optroute.study import ranking
from optroute.study.confirm.remeasure import Candidate, CandidateFailed, Remeasurer
from optroute.study.events import Reporter
from optroute.study.storage.builds import Build
from optroute.study.trial import Trial
from optroute.study.warm_start import Incumbent
from optroute.workers.blame import lack_of_memory, lacks_memory

_WITHIN_OF_BEST = math.log(1.15)
_WITHIN_OF_DEFAULT = math.log(1.15)
NEGLIGIBLE = 0.005
"""The share of its speed that a route may give up for having fewer changes."""
_MOST_CANDIDATES = 48
_PLAIN_LEADERS = 10
_NEIGHBOURS = 5


@dataclass(frozen=True)
class Rejection:
    key: Key
    trial: Trial | None
    failure: RouteFailed


def picked_trial(trials: Sequence[Trial], pick: int | None) -> Trial | None:
    if pick is None:
        return None
    if trial := next((trial for trial in ranking.eligible(trials) if trial.number == pick), None):
        return trial
    front = ", ".join(str(trial.number) for trial in ranking.front(trials))
    raise InputError(f"Trial {pick} does not exist or failed. Pick one of the best: {front}.")


def goal_to_confirm(trials: Sequence[Trial], picked: Trial | None) -> int:
    """The first objective, or the one on which the user's pick gains most."""
    return max(range(len(picked.costs)), key=lambda goal: ranking.gain(trials[0], picked, goal) or 0) if picked else 0


class FinalistQueue:
    """Admits candidates, and remembers who was turned away and why."""

    def __init__(
        self,
        trials: Sequence[Trial],
        remeasurer: Remeasurer,
        reporter: Reporter,
        picked: Trial | None,
        recommended: Trial | None,
        incumbent: Incumbent | None,
    ) -> None:
        """The user's `picked` trial is the only finalist. Otherwise the sampler's `recommended` one goes first."""
        self._trials, self._default, self._reporter = trials, trials[0], reporter
        self._remeasurer, self._builds = remeasurer, remeasurer.builds
        self._picked, self._recommended, self._incumbent = picked, recommended, incumbent
        self.rejected: list[Rejection] = []
        self.ran_out_of_time = False
        """Whether a finalist was passed over for lack of time."""

    def admit(self, build: Build, trial: Trial | None) -> Candidate | None:
        try:
            return self._remeasurer.admit(build, trial)
        except RouteFailed as failure:
            self.reject(build.key, trial, failure)
            return None

    def reject(self, key: Key, trial: Trial | None, failure: RouteFailed) -> None:
        self.rejected.append(Rejection(key, trial, failure))
        who = "A route from outside the search" if trial is None else f"Trial {trial.number}"
        who = "The default route" if trial is self._default else who
        self._reporter.warn(f"{who} failed in the confirmation, and its build is left out: {failure}")

    def has_rejected(self, key: Key) -> bool:
        return any(rejection.key == key for rejection in self.rejected)

    def enter(self, key: Key, trial: Trial | None, seconds: float, rebuild: bool = False) -> Candidate | None:
        """Admit a route's build. One is made if there is none or `rebuild` asks, and `seconds` can be spared."""
        if any(rejection.key == key and rejection.trial is trial for rejection in self.rejected):
            return None
        if not rebuild and (builds := self._builds.of(key)):
            return self.admit(builds[0], trial)
        return self._built(key, trial) if self._remeasurer.can_build(seconds) else None

    def _built(self, key: Key, trial: Trial | None) -> Candidate | None:
        try:
            return self.admit(self._remeasurer.build(key), trial)
        except RouteFailed as failure:
            self.reject(key, trial, failure)
            return None

    def defaults(self) -> list[Candidate]:
        if (default := self._default).failure:
            return []
        admitted: list[Candidate | None] = []
        for build in self._builds.of(default.key):
            if not any(admitted) or self._remeasurer.can_admit():
                admitted.append(self.admit(build, default))
        found = [candidate for candidate in admitted or [self._built(default.key, default)] if candidate]
        if not found and self.rejected:
            self._require_sound_machine(self.rejected[-1].failure)
        return found

    def _require_sound_machine(self, failure: RouteFailed) -> None:
        """The default is to blame for a crash in its last check only if what it did in the search still works."""
        if isinstance(failure, AccuracyFailed | LimitExceeded):
            return
        if lacks_memory(failure):
            raise lack_of_memory(f"on the default route, {failure}")
        builds = self._builds.of(self._default.key)
        if not builds:
            raise CandidateFailed(Candidate(Build(self._default.key)), failure)
        self._remeasurer.time(Candidate(builds[0]))

    def incumbent(self) -> Candidate | None:
        if (incumbent := self._incumbent) is None:
            return None
        build = self._remeasurer.adopt(incumbent.copied_to(self._builds)) if incumbent.build.files else incumbent.build
        if not self._builds.is_intact(build):
            self._reporter.warn("The older study's artifact has changed since it was delivered, so it is left out.")
            return None
        return self.admit(build, None)

    def challengers(self, default_stands: bool) -> Iterator[Candidate]:
        """Finalists in order of merit, checked only as they are asked for. One that fails gives way to the next."""
        lead: float | None = None
        try:
            for trial in self._candidates(default_stands):
                if lead is not None and log_gain(trial.costs[0], lead) > _WITHIN_OF_BEST:
                    continue
                if candidate := self.enter(trial.key, trial, trial.build_seconds):
                    if lead is None:  # A lucky timing in the search must not shut the others out.
                        lead = max(trial.costs[0], candidate.costs[0])
                    yield candidate
                elif not self.has_rejected(trial.key):
                    self.ran_out_of_time = True
        except OutOfTime:
            self.ran_out_of_time = True

    def _candidates(self, default_stands: bool) -> list[Trial]:
        trials, default, picked = self._trials, self._default, self._picked
        leaders = ranking.leaders(trials, _MOST_CANDIDATES)
        if not self._builds.holds_files:  # A function's default is not timed again during the search.
            leaders[_PLAIN_LEADERS:_PLAIN_LEADERS] = _despite_drift(trials)[:_MOST_CANDIDATES]
        short = ranking.shortest_near_best(trials)
        leaders[1:1] = [trial for trial in short if log_gain(trial.costs[0], leaders[0].costs[0]) < NEGLIGIBLE][-1:]
        ranked = [picked] if picked else filter(None, [self._recommended, *leaders])
        distinct: dict[object, Trial] = {default.fingerprint or default.number: default}
        for trial in ranked:
            if picked or not default_stands or log_gain(trial.costs[0], default.costs[0]) < _WITHIN_OF_DEFAULT:
                name = trial.fingerprint or trial.number
                duplicate = distinct.setdefault(name, trial)
                if duplicate is not default and len(trial.changes) <= len(duplicate.changes):
                    distinct[name] = trial
        return list(distinct.values())[1:]


def shortest_as_fast(
    fastest: Candidate, finalists: Sequence[Candidate], space: Space, timer: ArmTimer[Candidate], timings: float
) -> Candidate:
    """The finalist with the fewest changes that is as fast as the fastest.

    The timings that chose the fastest flatter it. Where they leave a doubt, up to so many fresh `timings` decide.
    """
    if len(fastest.costs) < 3:
        return fastest
    noise = statistics.stdev(log_gain(cost, fastest.costs[0]) for cost in fastest.costs)
    for rival in sorted([fastest, *finalists], key=lambda finalist: len(space.changes(finalist.build.key))):
        losses = [log_gain(*pair) for pair in zip(rival.costs, fastest.costs, strict=False)]  # Round by round.
        excess, error = statistics.fmean(losses) - NEGLIGIBLE, 2 * noise * math.sqrt(2 / len(losses))
        if rival is fastest or excess < -error:
            return rival
        if excess < error and (rounds := int(min(FIRST_LOOK, timings / 2))) >= QUICK_LOOK:
            test = sequential_paired_test([rival, fastest], timer, rounds)
            timings -= 2 * rounds
            if test.rounds == rounds and test.speedup().estimate < 1 + NEGLIGIBLE:
                return rival
    return fastest


def is_plainly_ahead(finalist: Candidate, default: Candidate, min_gain: float) -> bool:
    """Whether the timings so far show a gain. That proves nothing, since those timings chose the finalist."""
    before, after = ([*each.costs, *(each.trial.costs[:1] if each.trial else ())] for each in (default, finalist))
    scatter = [log_gain(cost, statistics.median(own)) for own in (before, after) for cost in own]
    noise = math.sqrt(sum(each**2 for each in scatter) / max(1, len(scatter) - 2))
    error = 2 * noise * math.sqrt(1 / len(before) + 1 / len(after))
    return log_gain(statistics.median(before), statistics.median(after)) - error >= math.log1p(min_gain)


def _despite_drift(trials: Sequence[Trial]) -> list[Trial]:
    """The eligible trials, best first by how each compares with the trials just before and after it."""
    passed = ranking.eligible(trials)

    def loss(place: int) -> float:
        around = passed[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS + 1]
        return log_gain(passed[place].costs[0], statistics.median(trial.costs[0] for trial in around))

    return [passed[place] for place in sorted(range(len(passed)), key=loss)]
