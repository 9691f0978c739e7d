"""The verdict. Timings that chose a finalist never judge it, so picking the best of many gains it nothing.

1. Each build of the default, and each finalist, is checked on all samples and timed afresh.
2. Further rounds pick one finalist, and the default's fastest build.
3. The finalist's route is built again, alone on the device, if time allows. The faster of its two files goes on.
4. That file and the default are timed in pairs, and only these pairs give the speed-up.

Each further confirmation in a run gets half the chance of a false gain, which keeps the whole run under 5%.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from optroute.errors import MachineFault, RouteFailed
from optroute.measure.paired_test import (
    FAIR_ROUNDS,
    USUAL_MIN_GAIN,
    OutOfTime,
    PairedTest,
    sequential_paired_test,
    successive_halving,
)
from optroute.measure.stats import NO_SPEEDUP, Speedup
from optroute.record import GroupGain, Record, RouteGain, Verdict
from optroute.space import Key, Space
from optroute.study import ranking
from optroute.study.confirm.finalists import FinalistQueue, Rejection, is_plainly_ahead, shortest_as_fast
from optroute.study.confirm.remeasure import Candidate, CandidateFailed, Remeasurer
from optroute.study.events import Reporter
from optroute.study.trial import Trial

# A function call costs less than a process, so it gets more finalists and more rounds.
_FINALISTS_OF_FUNCTION = 40
_MOST_ROUNDS = {True: 24, False: 40}
_FEWEST_FINALISTS, _MOST_FINALISTS, _TRIALS_A_FINALIST = 3, 20, 6
_SELECTION_SHARE = 0.65
_TIMINGS_WITHOUT_TEST = 3
_CHEAP_BUILD_TIMINGS = 4


@dataclass(frozen=True)
class Terms:
    """What a confirmation is held to, and what the search has found out for it."""

    min_gain: float | None
    alpha: float
    is_hurried: bool
    """Whether the time that it leaves goes back to the search."""
    has_lead: bool
    """Whether any trial led the default by enough to matter. If none did, there is no test to run out of time for."""
    checked_default: Candidate | None = None
    """The build of the default that an earlier confirmation of this run checked and chose."""


@dataclass
class Outcome:
    verdict: Verdict
    winner: Candidate | None = None
    default: Candidate | None = None
    speedup: Speedup | None = None
    challenger: Candidate | None = None
    """The best finalist, whether or not it won."""
    test: PairedTest | None = None
    second_build: Speedup | None = None
    gains: dict[str, GroupGain] = field(default_factory=dict)
    kept_incumbent: bool = False
    rejected: list[Rejection] = field(default_factory=list)
    goal: int = 0
    complete: bool = True

    @property
    def is_credited(self) -> bool:
        return self.second_build is not None and self.second_build.low > 1

    def suspect_failure(self, earlier: Record, space: Space) -> RouteFailed | None:
        """A failure in this outcome that the machine may have caused, and that would cost the earlier result."""
        if self.verdict == "faster" and self.speedup and self.speedup.high >= (earlier.speedup or NO_SPEEDUP).low:
            return None
        delivered = [each.route for each in (earlier.winner, earlier.default) if each]
        standing = [each.build.key for each in (self.winner, self.default) if each]
        none_left = earlier.verdict == "faster" and self.challenger is None
        failures = (
            each.failure
            for each in self.rejected
            if each.key not in standing and (none_left or space.decode(each.key) in delivered)
        )
        return next((failure for failure in failures if not failure.is_measured), None)

    def yields_to(self, earlier: Record, of_this_run: bool) -> bool:
        """Whether the earlier result stays: this outcome ran out of time, or does not improve on this run's gain."""
        if not self.complete:
            is_provisional = earlier.verdict == "no-gain" and not earlier.confirmation.complete
            return earlier.winner is not None and not (is_provisional and self.winner)
        if not of_this_run or earlier.verdict != "faster" or earlier.speedup is None:
            return False
        if self.verdict != "faster" or self.speedup is None:
            return True
        if earlier.route_credited and not self.is_credited:
            return self.speedup.low <= earlier.speedup.high
        return self.speedup.estimate <= earlier.speedup.estimate


class Confirmation:
    """Reaches a verdict. Time goes to the paired test first, then to a second build, and then to more finalists."""

    def __init__(
        self,
        trials: Sequence[Trial],
        queue: FinalistQueue,
        remeasurer: Remeasurer,
        reporter: Reporter,
        seed: int,
        terms: Terms,
    ) -> None:
        self._terms = terms
        self._trials, self._queue, self._remeasurer, self._reporter = trials, queue, remeasurer, reporter
        self._space, self._goal = trials[0].space, remeasurer.goal
        self._has_builds = remeasurer.builds.holds_files
        self._rng = np.random.default_rng(seed % 2**64)
        self._most_rounds = _MOST_ROUNDS[self._has_builds]
        self._repeats_exactly = False
        self._defaults: list[Candidate] = []
        self._incumbent: Candidate | None = None

    def run(self) -> Outcome:
        try:
            outcome = self._decide()
        except CandidateFailed as failed:
            raise MachineFault(
                f"The default route ran in the search, and fails in the confirmation: {failed}"
            ) from failed
        except OutOfTime:
            outcome = self._unconfirmed()
        outcome.goal, outcome.rejected = self._goal, self._queue.rejected
        outcome.kept_incumbent = self._incumbent is not None and outcome.winner is self._incumbent
        if outcome.verdict == "faster" and outcome.default and outcome.winner:
            before, after = outcome.default.costs[-1], outcome.winner.costs[-1]
            if before * after <= 0:
                self._reporter.warn(
                    f"The objective went from {before:g} to {after:g}, and a ratio of those means little. "
                    "Judge the gain by their difference."
                )
        outcome.complete |= bool(self._defaults) and not self._terms.has_lead
        for measurement in outcome.winner.evidence[-1:] if outcome.winner else ():
            for warning in measurement.details.get("warnings", ()):
                self._reporter.warn(warning)
            if measurement.seconds_saved:
                self._reporter.warn(
                    "There was no time for all the runs that a high percentile needs, so its figure is rough. "
                    "Run `optroute finish DIR` to measure it in full."
                )
        return outcome

    def _decide(self) -> Outcome:
        self._defaults = [self._terms.checked_default] if self._terms.checked_default else self._queue.defaults()
        self._incumbent = self._queue.incumbent()
        finalists = self._finalists()
        while True:
            try:
                return self._compare(finalists)
            except CandidateFailed as failed:
                loser = failed.candidate
                if loser in self._defaults:
                    raise
                self._queue.reject(loser.build.key, loser.trial, failed.failure)
                self._incumbent = None if loser is self._incumbent else self._incumbent
                finalists = [other for other in finalists if other.build.key != loser.build.key] or self._finalists()

    def _finalists(self) -> list[Candidate]:
        queue = self._queue.challengers(default_stands=bool(self._defaults))
        finalists = list(islice(queue, 1))
        self._repeats_exactly = all(self._repeated(candidate) for candidate in (*self._defaults, *finalists))
        if not finalists:
            return []
        if self._repeats_exactly:  # The search's own best is next, unless it came first.
            is_best = finalists[0].trial is ranking.best(self._trials)
            return [*finalists, *islice(queue, 0 if is_best else 1)]
        rebuild, wanted = self._seconds_to_rebuild(finalists[0]), _FINALISTS_OF_FUNCTION
        if self._has_builds:  # The more trials, the more of them lead by luck.
            wanted = int(np.clip(len(self._trials) / _TRIALS_A_FINALIST, _FEWEST_FINALISTS, _MOST_FINALISTS))
        while len(finalists) < min(wanted, self._finalists_in_time(rebuild)) and (entry := next(queue, None)):
            finalists.append(entry)
        return finalists

    def _repeated(self, candidate: Candidate) -> bool:
        sign = self._remeasurer.objective.goals[self._goal].sign
        return candidate.trial is not None and candidate.costs[0] == sign * candidate.trial.values[self._goal]

    def _compare(self, finalists: list[Candidate]) -> Outcome:
        incumbent, defaults = self._incumbent, self._defaults
        rebuild = self._seconds_to_rebuild(finalists[0]) if finalists else 0.0
        challenger = self._shortest_of_the_fastest(finalists, rebuild) if finalists else None
        is_old_default = incumbent and defaults and incumbent.build.key == defaults[0].build.key
        if incumbent and not is_old_default:
            challenger = self._unless_beaten(incumbent, challenger)
        if not defaults:
            if challenger is None and self._queue.ran_out_of_time:
                raise OutOfTime
            return Outcome("default-failed", self._retimed(challenger)) if challenger else Outcome("nothing-eligible")
        default = self._select([*defaults, incumbent] if incumbent and is_old_default else defaults, rebuild)
        if challenger:
            outcome = self._judge(default, challenger)
        else:
            complete = not self._queue.ran_out_of_time
            outcome = Outcome("no-gain", self._retimed(default), default, NO_SPEEDUP, complete=complete)
        if incumbent and is_old_default and outcome.winner is default:
            outcome.winner = outcome.default = self._unless_beaten(incumbent, default)
        return outcome

    def _judge(self, default: Candidate, challenger: Candidate) -> Outcome:
        is_promising, other_build = self._is_worth_building_for(challenger), None
        if is_promising:
            challenger, other_build = self._built_twice(challenger)
        without = self._without_each_group(challenger, default) if is_promising else {}
        arms = list(dict.fromkeys([default, challenger, *([other_build] if other_build else []), *without.values()]))
        test = self._paired_test(arms, self._terms.min_gain)
        if not test.rounds:
            raise OutOfTime
        default.judged_by(test.rounds)
        challenger.judged_by(test.rounds)
        if not test.is_won:
            complete = test.ended_early or test.rounds >= FAIR_ROUNDS
            return Outcome("no-gain", default, default, NO_SPEEDUP, challenger, test, complete=complete)
        timed = {arm: place for place, arm in enumerate(arms) if len(test.costs[place]) > 1 or place < 2}
        gains = {}
        for group in self._groups_of(challenger):
            arm = without[group] if without.get(group) in timed else default
            rest = RouteGain(changes=self._space.changes(arm.build.key), speedup=test.speedup(timed[arm]))
            isolated = arm.build.key == self._undone(challenger, group)
            gains[group] = GroupGain(speedup=test.speedup(over=timed[arm]), without=rest, isolated=isolated)
        second_build = test.speedup(timed[other_build]) if other_build in timed else None
        other_build = other_build if is_promising else self._rebuilt(challenger)
        if other_build and (second_build is None or (second_build.low <= 1 and test.rounds < FAIR_ROUNDS)):
            again = test if other_build is challenger else self._paired_test([default, other_build], 0.0)
            second_build = again.speedup() if again.rounds > 1 else second_build
        return Outcome("faster", challenger, default, test.speedup(), challenger, test, second_build, gains)

    def _paired_test(self, arms: list[Candidate], min_gain: float | None) -> PairedTest:
        terms = self._terms
        return sequential_paired_test(
            arms,
            self._remeasurer,
            self._most_rounds,
            self._repeats_exactly,
            min_gain=min_gain,
            alpha=terms.alpha,
            is_hurried=terms.is_hurried,
        )

    def _is_worth_building_for(self, challenger: Candidate) -> bool:
        """Where the search wants the time, a costly build waits for the test unless fresh timings show a gain."""
        cheap = min(_CHEAP_BUILD_TIMINGS, self._remeasurer.spare_timings())
        is_cheap = self._remeasurer.timings_for(self._build_seconds(challenger)) < cheap
        if not self._terms.is_hurried or is_cheap or self._repeats_exactly:
            return True
        # Neighbours make a build's result slower, so like is compared with like.
        default = min(self._defaults, key=lambda each: each.build.alone != challenger.build.alone)
        return is_plainly_ahead(challenger, default, max(USUAL_MIN_GAIN, self._terms.min_gain or 0.0))

    def _built_twice(self, challenger: Candidate) -> tuple[Candidate, Candidate | None]:
        """The challenger's two builds, the faster first. An older study's result keeps its place."""
        other = self._rebuilt(challenger)
        may_replace = other not in (None, challenger) and challenger is not self._incumbent
        if other and may_replace and not self._remeasurer.can_test_both():
            # Only one of them can be tested. Nothing has selected the new one, so its win is the route's too.
            return other, other
        if other and may_replace and self._select([other, challenger]) is other:
            return other, challenger
        return challenger, other

    def _rebuilt(self, challenger: Candidate) -> Candidate | None:
        """Build the challenger's route again, alone. Gives the challenger itself if the files are the same."""
        if not self._has_builds:
            return challenger
        other = None
        with suppress(OutOfTime):
            seconds = self._build_seconds(challenger)
            other = self._queue.enter(challenger.build.key, challenger.trial, seconds, rebuild=True)
        return challenger if other and other.build.files == challenger.build.files else other

    def _groups_of(self, challenger: Candidate) -> list[str]:
        return sorted({self._space[name].group for name in self._space.changes(challenger.build.key)} - {""})

    def _undone(self, challenger: Candidate, group: str) -> Key:
        space, changes = self._space, self._space.changes(challenger.build.key)
        return space.encode({name: value for name, value in changes.items() if space[name].group != group})

    def _without_each_group(self, challenger: Candidate, default: Candidate) -> dict[str, Candidate]:
        """The challenger's route with a group of knobs undone, or else the best trial that left the group alone."""
        space = self._space
        found = {}
        for group in self._groups_of(challenger):
            key = self._undone(challenger, group)
            candidate = None
            with suppress(OutOfTime):
                if key != space.default_key and space.allows(key) and self._remeasurer.spare_timings() > 0:
                    seconds = self._build_seconds(challenger)
                    is_affordable = self._remeasurer.spare_timings() > self._remeasurer.timings_for(seconds)
                    if is_affordable or self._remeasurer.builds.of(key):
                        candidate = self._queue.enter(key, None, seconds)
                    best = ranking.best(ranking.without_group(self._trials, group))
                    if candidate is None and best and best is not self._trials[0]:
                        candidate = self._queue.enter(best.key, best, best.build_seconds)
            found[group] = candidate or default
        return found

    def _seconds_to_rebuild(self, candidate: Candidate) -> float:
        seconds = self._build_seconds(candidate)
        return seconds if self._remeasurer.can_build(seconds) else 0.0

    def _build_seconds(self, candidate: Candidate) -> float:
        return self._remeasurer.forecast.rebuild(candidate.trial) if candidate.trial else candidate.build.seconds

    def _finalists_in_time(self, rebuild_seconds: float) -> float:
        """A few finalists come before the later rounds of the test, but not before those that make it fair."""
        if self._remeasurer.timings_left() < 1 + 2 * FAIR_ROUNDS:
            return 1
        spare = self._remeasurer.spare_timings(rebuild_seconds)
        return max(spare / 2, min(_FEWEST_FINALISTS, spare + FAIR_ROUNDS))

    def _select(self, candidates: list[Candidate], seconds_set_aside: float = 0.0) -> Candidate:
        timings = 0 if self._repeats_exactly else _SELECTION_SHARE * self._remeasurer.spare_timings(seconds_set_aside)
        return successive_halving(
            candidates, [candidate.costs[0] for candidate in candidates], self._remeasurer, timings, self._rng
        )

    def _shortest_of_the_fastest(self, finalists: list[Candidate], seconds_set_aside: float) -> Candidate:
        fastest = self._select(finalists, seconds_set_aside)
        timings = _SELECTION_SHARE * self._remeasurer.spare_timings(seconds_set_aside)
        return shortest_as_fast(fastest, finalists, self._space, self._remeasurer, timings)

    def _unless_beaten(self, incumbent: Candidate, rival: Candidate | None) -> Candidate:
        if rival is None or (rival.build.key, rival.build.files) == (incumbent.build.key, incumbent.build.files):
            return incumbent
        rounds = int(min(self._most_rounds, self._remeasurer.timings_left() / 4))
        test = sequential_paired_test([incumbent, rival], self._remeasurer, rounds, self._repeats_exactly)
        return rival if test.rounds and test.is_won else incumbent

    def _retimed(self, winner: Candidate) -> Candidate:
        """The record's latency should not rest on one process, unless a resume needs the time to search at all."""
        if self._terms.is_hurried and len(self._trials) == 1:
            return winner
        with suppress(OutOfTime):
            while not self._repeats_exactly and len(winner.costs) < _TIMINGS_WITHOUT_TEST:
                self._remeasurer.time(winner)
        return winner

    def _unconfirmed(self) -> Outcome:
        """Nothing is claimed. The default stands if it passed the search's check and has not failed since."""
        trial, default = self._trials[0], next(iter(self._defaults), None)
        if default is None and not trial.failure and not self._queue.has_rejected(trial.key):
            default = next(
                (Candidate(build, trial, trial.accuracy) for build in self._remeasurer.builds.of(trial.key)), None
            )
        if default is None:
            return Outcome("nothing-eligible", complete=False)
        return Outcome("no-gain", default, default, NO_SPEEDUP, complete=False)
