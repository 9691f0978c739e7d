"""How long trials may take, and when the search must end so that the confirmation still fits."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from optroute.study import ranking
from optroute.study.budget import Budget
from optroute.study.plan import Limits
from optroute.study.storage.store import Store

OUT_OF_TIME = "no further trial fits in its time"
_LEAST_TIMINGS = 16
"""Enough to check a finalist and the default, and to compare them in seven pairs."""
_TIMINGS_AFTER_OVERTIME = 20
WANTED_TIMINGS = 36
_AMPLE_TIMINGS = 70
"""Enough to find a gain of 5% nearly always."""
_MOST_SELECTION_TIMINGS = 40
_AMPLE_SHARE = 0.2
_TIMINGS_PER_GROUP = 10
"""Each group of knobs that the winner changes is one more arm in the comparison."""
PROCESS_SECONDS = 0.2
_MOST_OF_BUDGET = 0.35
_RECENT_TRIALS = 20
_LEAST_FOR_MEDIAN = 3
_SLOWDOWN_TOGETHER = 1.5
_CHEAP_SHARE = 0.4
"""Of the default's trial, for a route that reuses its timing cache. A ResNet's took a third."""
_FIRST_TIMEOUT = 2 * 3600.0
_LEAST_TIMEOUT = 20.0
_TIMEOUT_FACTOR = 10


@dataclass(frozen=True)
class Pacing:
    """It only reads the store and the budget."""

    store: Store
    budget: Budget
    limits: Limits
    confirms: bool = True
    has_incumbent: bool = False
    in_workers: bool = True
    on_gpu: bool = False
    """Whether builds are GPU work, and so slow each other."""

    def trials_left(self, pending: int = 0) -> int | None:
        return None if self.limits.trials is None else self.limits.trials - len(self.store.trials) - pending

    def timeout(self) -> float:
        """For a build or a run that starts now."""
        if self.limits.trial_timeout is not None:
            return self.limits.trial_timeout
        first = next((trial for trial in self.store.trials if trial.failure in (None, "accuracy", "limit")), None)
        return _FIRST_TIMEOUT if first is None else max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * first.seconds)

    def timing_seconds(self) -> float:
        """One timing in a fresh process."""
        return self.store.state.get("timing_seconds", 0.0) + (PROCESS_SECONDS if self.in_workers else 0.0)

    def trial_seconds(self) -> float:
        """What the next trial can be expected to take. It may find no cache, and on a GPU its neighbours slow it."""
        trials, default = self.store.trials, self.store.default
        recent = [t for t in trials[max(1, len(trials) - _RECENT_TRIALS) :] if not t.failure and t.same_as is None]
        cold = [trial.seconds for trial in recent if not trial.cached]
        if default and not default.failure and len(cold) < _LEAST_FOR_MEDIAN:
            guess = default.seconds * (_SLOWDOWN_TOGETHER if self.on_gpu and self.limits.jobs != 1 else 1)
            cold += [guess] * (_LEAST_FOR_MEDIAN - len(cold))  # The quickest routes end first, so a few say little.
        everything = [trial.seconds for trial in recent or trials[-_RECENT_TRIALS:]]
        return max(statistics.median(cold or [0.0]), statistics.median(everything or [0.0]))

    def reserve(self) -> float:
        """The wall time to leave for the confirmation, with a second build of the winner if that fits."""
        trials = self.store.trials
        if not self.confirms or (best := ranking.best(trials)) is None:
            return 0.0
        timing, most = self.timing_seconds(), _MOST_OF_BUDGET * self.budget.span
        groups = {best.space[name].group for name in best.changes}
        timings = WANTED_TIMINGS + (_TIMINGS_PER_GROUP * len(groups - {""}) if len(groups) > 1 else 0)
        if self.limits.trials is None:  # Otherwise the trials that were asked for come first.
            ample = _AMPLE_TIMINGS + min(len(trials) // 3, _MOST_SELECTION_TIMINGS)
            timings = max(timings, int(min(ample, _AMPLE_SHARE * self.budget.span / max(timing, 1e-9))))
        wanted = timings * timing + 1.1 * max(best.build_seconds, trials[0].build_seconds)
        return max(wanted if wanted <= most else min(most, timings * timing), min(_LEAST_TIMINGS * timing, 1.7 * most))

    def search_seconds_left(self) -> float:
        left = self.budget.left()
        return left if math.isinf(left) else left - self.reserve()

    def overtime_left(self) -> float:
        """How long trials under way may go on. While no route leads the default, they get most of the reserve."""
        kept = self.reserve()
        if ranking.best(self.store.trials) is self.store.default and not self.has_incumbent:
            kept = min(kept, _TIMINGS_AFTER_OVERTIME * self.timing_seconds())
        return self.budget.left() - kept

    def fits(self, cheap: bool = False, pending: int = 0) -> bool:
        """Whether a trial that starts now can be expected to end before the search does."""
        queueing = pending / self.budget.devices * self.timing_seconds()  # Timings take turns.
        return (self._cheap_trial_seconds() if cheap else self.trial_seconds()) + queueing < self.search_seconds_left()

    def reason_to_stop(self, pending: int, cheap: bool) -> str | None:
        """Why no further trial may start, or None if one may. `cheap` says whether a cheap route is left to try."""
        if self.has_all_trials(pending):
            return "it has all its trials"
        if not self.fits(cheap, pending):
            return OUT_OF_TIME
        if self.is_out_of_patience():
            return f"the last {self.limits.patience} trials brought nothing better"
        if self.has_reached_target():
            return f"it reached the target of {self.limits.target:g}×"
        return None

    def has_all_trials(self, pending: int = 0) -> bool:
        return (left := self.trials_left(pending)) is not None and left <= 0

    def is_out_of_patience(self) -> bool:
        if (patience := self.limits.patience) is None or not self.store.trials:
            return False
        best = ranking.best(self.store.trials)
        return sum(trial.number > (best.number if best else 0) for trial in self.store.trials) >= patience

    def has_reached_target(self) -> bool:
        target = self.limits.target
        return target is not None and (ranking.gain(self.store.default, ranking.best(self.store.trials)) or 0) >= target

    def _cheap_trial_seconds(self) -> float:
        """What a trial can be expected to take if the default's build has made its own cheap."""
        if (default := self.store.default) is None or default.failure:
            return self.trial_seconds()
        cached = [trial.seconds for trial in self.store.trials[-_RECENT_TRIALS:] if trial.cached and not trial.failure]
        return min(self.trial_seconds(), statistics.median(cached or [_CHEAP_SHARE * default.seconds]))
