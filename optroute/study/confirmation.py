"""The verdict. Timings that chose a finalist never judge it, so picking the best of many gains it nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from optroute.errors import MachineFault
from optroute.measure.contest import Duel, OutOfTime, duel, select
from optroute.measure.stats import NO_SPEEDUP, Speedup
from optroute.study import pacing, ranking
from optroute.study.arena import Arena, Contender, Withdrawn
from optroute.study.finalists import Entries, picked_trial
from optroute.study.state import Study

Verdict = Literal["faster", "no-gain", "default-failed", "nothing-eligible"]

# A function call costs less than a process, so it gets more finalists and more rounds.
_FINALISTS = {True: 3, False: 24}
_MOST_ROUNDS = {True: 24, False: 40}
_SELECTION_SHARE = 0.5


@dataclass(frozen=True)
class Share:
    """What one group of knobs adds to the gain."""

    speedup: Speedup
    without: Contender
    speedup_without: Speedup


@dataclass
class Outcome:
    verdict: Verdict
    goal: int = 0
    winner: Contender | None = None
    default: Contender | None = None
    speedup: Speedup | None = None
    challenger: Contender | None = None
    """The best finalist, whether or not it won."""
    duel: Duel | None = None
    second_build: Speedup | None = None
    shares: dict[str, Share] = field(default_factory=dict)
    kept_incumbent: bool = False
    rejected: list[dict[str, object]] = field(default_factory=list)
    complete: bool = True


def goal_to_confirm(study: Study) -> int:
    """The first objective, or the one on which the user's pick gains most."""
    picked, goals = picked_trial(study), range(len(study.plan.objective.goals))
    return max(goals, key=lambda goal: ranking.gain(study.default, picked, goal) or 0)


class Confirmation:
    def __init__(self, study: Study, arena: Arena, goal: int) -> None:
        self._study, self._arena, self._goal = study, arena, goal
        self._entries = Entries(study, arena)
        self._rng = np.random.default_rng(study.sampler.seed % 2**64)
        self._most_rounds = _MOST_ROUNDS[study.builds_artifacts]
        self._repeats_exactly = False

    def run(self) -> Outcome:
        try:
            outcome = self._decide()
        except OutOfTime:
            outcome = self._unconfirmed()
        outcome.goal, outcome.rejected = self._goal, self._entries.rejected
        if not outcome.complete:
            self._study.warn("The time ran out before the confirmation ended. `optroute finish` completes it.")
        return outcome

    def _decide(self) -> Outcome:
        defaults = self._entries.defaults()
        queue = self._entries.challengers(default_stands=bool(defaults))
        finalists = self._finalists(queue, defaults)
        incumbent = self._entries.incumbent()
        while True:
            try:
                return self._contest(defaults, finalists, incumbent)
            except Withdrawn as withdrawal:
                loser = withdrawal.contender
                if loser in defaults:
                    raise MachineFault(f"The default route ran before, and now fails: {withdrawal}") from withdrawal
                self._entries.reject(loser.trial, "crash", str(withdrawal))
                incumbent = None if loser is incumbent else incumbent
                finalists = [other for other in finalists if other.build.key != loser.build.key] or [*islice(queue, 1)]

    def _finalists(self, queue: Iterator[Contender], defaults: list[Contender]) -> list[Contender]:
        finalists = list(islice(queue, 1))
        self._repeats_exactly = all(self._repeated(contender) for contender in (*defaults, *finalists))
        room = (self._arena.timings_left() - pacing.LEAST_TIMINGS) / 3
        wanted = 1 if self._repeats_exactly else max(1, int(min(_FINALISTS[self._study.builds_artifacts], room)))
        return [*finalists, *islice(queue, wanted - 1)]

    def _repeated(self, contender: Contender) -> bool:
        sign = self._study.plan.objective.goals[self._goal].sign
        return contender.trial is not None and contender.costs[0] == sign * contender.trial.values[self._goal]

    def _contest(self, defaults: list[Contender], finalists: list[Contender], incumbent: Contender | None) -> Outcome:
        champion = self._select(finalists) if finalists else None
        if incumbent and not (champion and self._beats(champion, incumbent)):
            champion = incumbent
        if not defaults:
            if champion is None and self._arena.timings_left() < 1:
                raise OutOfTime
            verdict: Verdict = "default-failed" if champion else "nothing-eligible"
            return Outcome(verdict, winner=champion, kept_incumbent=champion is not None and champion is incumbent)
        default = self._select(defaults)
        if champion is None:
            return Outcome(
                "no-gain", winner=default, default=default, speedup=NO_SPEEDUP, complete=self._arena.timings_left() >= 1
            )
        outcome = self._judge(default, champion)
        outcome.kept_incumbent = outcome.winner is incumbent
        return outcome

    def _judge(self, default: Contender, champion: Contender) -> Outcome:
        sibling = self._second_build(champion)
        if sibling and sibling.build.files != champion.build.files and self._select([sibling, champion]) is sibling:
            champion, sibling = sibling, champion
        elif sibling and sibling.build.files == champion.build.files:
            sibling = champion
        without = self._without_each_group(champion, default)
        arms = list(dict.fromkeys([default, champion, *([sibling] if sibling else []), *without.values()]))
        contest = duel(arms, self._arena, self._most_rounds, self._repeats_exactly)
        if not contest.rounds:
            raise OutOfTime
        outcome = Outcome("no-gain", 0, default, default, NO_SPEEDUP, champion, contest)
        outcome.complete = contest.rounds >= (2 if self._repeats_exactly else 6) or contest.speedup().low > 1
        if contest.speedup().low > 1:
            outcome.verdict, outcome.winner, outcome.speedup = "faster", champion, contest.speedup()
            outcome.second_build = contest.speedup(arms.index(sibling)) if sibling else None
            outcome.shares = {
                group: Share(contest.speedup(over=arms.index(arm)), arm, contest.speedup(arms.index(arm)))
                for group, arm in without.items()
            }
        return outcome

    def _second_build(self, champion: Contender) -> Contender | None:
        if not self._study.builds_artifacts:
            return champion
        with suppress(OutOfTime):
            return self._entries.enter(champion.build.key, champion.trial, champion.build.seconds, rebuild=True)
        return None

    def _without_each_group(self, champion: Contender, default: Contender) -> dict[str, Contender]:
        """The champion's route with a group of knobs undone, or else the best trial that left the group alone."""
        study, space = self._study, self._study.space
        changes = space.changes(champion.build.key)
        found = {}
        for group in sorted({space[name].group for name in changes} - {""}):
            key = space.encode({name: value for name, value in changes.items() if space[name].group != group})
            contender = None
            with suppress(OutOfTime):
                if key != space.default_key and space.allows(key):
                    contender = self._entries.enter(key, None, champion.build.seconds)
                    best = ranking.best(study.trials_without(group))
                    if contender is None and best and best is not study.default:
                        contender = self._entries.enter(best.key, best, best.build_seconds)
            found[group] = contender or default
        return found

    def _select(self, contenders: list[Contender]) -> Contender:
        if self._repeats_exactly:
            return min(contenders, key=lambda contender: contender.costs[0])
        left = self._arena.timings_left()
        return select(contenders, self._arena, min(_SELECTION_SHARE * left, left - pacing.LEAST_TIMINGS), self._rng)

    def _beats(self, champion: Contender, incumbent: Contender) -> bool:
        rounds = int(min(self._most_rounds, self._arena.timings_left() / 4))
        contest = duel([incumbent, champion], self._arena, rounds, self._repeats_exactly)
        return contest.rounds > 0 and contest.speedup().low > 1

    def _unconfirmed(self) -> Outcome:
        """Nothing is claimed. The default stands if it passed the search's check and has not failed since."""
        default = self._study.default
        failed_since = default and any(entry["trial"] == default.number for entry in self._entries.rejected)
        builds = self._study.builds_of(default.key) if default and not default.failure and not failed_since else []
        if not default or not builds:
            return Outcome("nothing-eligible", complete=False)
        contender = Contender(builds[0], default, default.accuracy)
        return Outcome("no-gain", winner=contender, default=contender, speedup=NO_SPEEDUP, complete=False)
