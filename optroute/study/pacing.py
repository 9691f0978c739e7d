"""How long trials may take, and whether another fits before the confirmation must begin."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from itertools import islice

from optroute.study import ranking
from optroute.study.meter import Meter
from optroute.study.plan import Limits
from optroute.study.reserve import Reserve
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

OUT_OF_TIME = "too little time is left for another trial"
PROCESS_SECONDS = 0.2
_RECENT_TRIALS = 20
_LEAST_FOR_MEDIAN = 3
_SLOWDOWN_TOGETHER = 1.5
_CHEAP_SHARE = 0.4
"""Of the default's trial, for a route that reuses its timing cache. A ResNet's took a third."""
_USED_BUILDER_SHARE = 0.5
"""Of the default's build, for a builder that has loaded its kernels."""
_PAUSED_SHARE = 0.5
"""Of a timing on a GPU. Builds and other timings go on while its process starts."""
_SHORT_BUILD_SHARE, _NEGLIGIBLE_SHARE = 1 / 8, 0.015
_FIRST_TIMEOUT = 2 * 3600.0
_LEAST_TIMEOUT = 20.0
_TIMEOUT_FACTOR = 10


@dataclass
class Pacing:
    """It only reads the store and the budget."""

    store: Store
    meter: Meter
    limits: Limits
    confirmation: Reserve | None = None
    in_workers: bool = True
    on_gpu: bool = False
    """Whether builds are GPU work, and so slow each other."""
    idle_builders: int = 0
    """Kept builders that wait for their next route. The scheduler counts them."""

    def trials_left(self, pending: int = 0) -> int | None:
        return None if self.limits.trials is None else self.limits.trials - len(self.store.trials) - pending

    def timeout(self) -> float:
        """For a build or a run that starts now."""
        if self.limits.trial_timeout is not None:
            return self.limits.trial_timeout
        first = next((trial for trial in self.store.trials if trial.failure in (None, "accuracy", "limit")), None)
        return _FIRST_TIMEOUT if first is None else max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * first.seconds)

    def timing_seconds(self, in_search: bool = False) -> float:
        """One timing in a fresh process."""
        state = self.store.state
        full = 0.0 if in_search else state.get("finalist_extra_seconds", 0.0)
        return state.get("timing_seconds", 0.0) + full + (PROCESS_SECONDS if self.in_workers else 0.0)

    def trial_seconds(self) -> float:
        """What the next trial can be expected to take. It may find no cache, and on a GPU its neighbours slow it."""
        trials, default, is_used = self.store.trials, self.store.default, self.idle_builders > 0
        recent = [trial for trial in self._recent(is_used) if not trial.failure and trial.same_as is None]
        cold = [trial.seconds for trial in recent if not trial.cached]
        if default and not default.failure and len(cold) < _LEAST_FOR_MEDIAN:
            guess = default.seconds * (_SLOWDOWN_TOGETHER if self.on_gpu and self.limits.jobs != 1 else 1)
            if is_used:
                guess = _USED_BUILDER_SHARE * default.build_seconds + default.measure_seconds
            cold += [guess] * (_LEAST_FOR_MEDIAN - len(cold))  # The quickest routes end first, so a few say little.
        everything = [trial.seconds for trial in recent or ([] if cold and is_used else trials[-_RECENT_TRIALS:])]
        return max(statistics.median(cold or [0.0]), statistics.median(everything or [0.0]))

    def reserve(self, least: bool = False) -> float:
        """The wall time to leave for the confirmation."""
        if self.confirmation is None:
            return 0.0
        return self.confirmation.seconds(self.timing_seconds(), self.timing_seconds(in_search=True), least)

    def search_seconds_left(self) -> float:
        left = self.meter.left()
        return left if math.isinf(left) else left - self.reserve()

    def allows_overtime(self) -> bool:
        """Whether trials under way may go on."""
        left = self.meter.left()
        return math.isinf(left) or left > self.reserve(least=True)

    def fits(self, cheap: bool = False, pending: int = 0) -> bool:
        """Whether a trial that starts now is likely enough to end before the search does."""
        timing = self.timing_seconds(in_search=True) * (_PAUSED_SHARE if self.on_gpu else 1)
        queueing = pending / self.meter.devices * timing  # Timings take turns.
        expected, left = self._cheap_trial_seconds() if cheap else self.trial_seconds(), self.search_seconds_left()
        return expected + queueing < left or (not pending and self._has_nothing_to_lose(expected, left))

    def reason_to_stop(self, pending: int, cheap: bool) -> str | None:
        """Why no further trial may start, or None if one may. `cheap` says whether a cheap route is left to try."""
        if self.has_all_trials(pending):
            return "the study has all the trials that were asked for"
        if not self.fits(cheap, pending):
            return OUT_OF_TIME
        if self.is_out_of_patience():
            return f"the last {self.limits.patience} trials brought nothing better"
        if self.has_reached_target():
            return f"a trial reached the target of {self.limits.target:g}×"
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

    def _recent(self, in_used_worker: bool) -> list[Trial]:
        alike = (trial for trial in reversed(self.store.trials[1:]) if trial.in_used_worker == in_used_worker)
        return list(islice(alike, _RECENT_TRIALS))

    def _has_nothing_to_lose(self, expected: float, left: float) -> bool:
        """Builds vary widely, so a short one gets its chance in time that nothing else would use."""
        if not self.in_workers or not self.confirmation or self.confirmation.is_needed() or not self.store.default:
            return False
        return expected <= _SHORT_BUILD_SHARE * self.meter.span and left > _NEGLIGIBLE_SHARE * self.meter.span

    def _cheap_trial_seconds(self) -> float:
        """What a trial can be expected to take if the default's build has made its own cheap."""
        if (default := self.store.default) is None or default.failure:
            return self.trial_seconds()
        cached = [trial.seconds for trial in self.store.trials[-_RECENT_TRIALS:] if trial.cached and not trial.failure]
        return min(self.trial_seconds(), statistics.median(cached or [_CHEAP_SHARE * default.seconds]))
