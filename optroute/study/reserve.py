"""What there is to confirm, and how much time the search must leave for it."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from optroute.measure.paired_test import FAIR_ROUNDS, USUAL_MIN_GAIN
from optroute.measure.stats import log_gain
from optroute.study import ranking
from optroute.study.meter import Meter
from optroute.study.plan import Limits
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

BUILD_MARGIN, LUCKY_BUILD = 1.1, 0.8
"""Of a build's expected time: what is set aside for it, and the least in which it is worth trying."""
LEAST_TIMINGS = 20
"""Enough to check the default and three builds, and to compare two builds of one route with it in five rounds."""
_TIMINGS_IF_EXACT = TIMINGS_TO_CREDIT = 12
_TIMINGS_IF_SHORT = 16
_SHORT_RUN_BUILDS = 10
_CLEAR_LEAD = 1.02
_FEWEST_USEFUL_TIMINGS, _FEWEST_TO_CREDIT = 8, 9
_TIMINGS_TO_DECIDE = 3 + 2 * FAIR_ROUNDS
_TIMINGS_BESIDE_TRIALS = 36
_AMPLE_TIMINGS = 70
"""Enough to find a gain of 5% nearly always."""
_MOST_SELECTION_TIMINGS = 40
_TIMINGS_PER_GROUP = 10
"""Each group of knobs that the winner changes is one more arm in the comparison."""
_AMPLE_SHARE, _MOST_SHARE_OF_TIMINGS, _MOST_SHARE = 0.15, 0.3, 0.6
_CLOSING_SHARE = 0.03
_RECORD_SECONDS = 3.0
_FINAL_CHECK = 4 / 3
"""Of a check in the search, which leaves out a quarter of the samples."""
_LEAST_PEERS = 3


@dataclass
class Reserve:
    """Each method that gives seconds takes those of one `timing` in a fresh process."""

    store: Store
    meter: Meter
    limits: Limits
    min_gain: float | None = None
    has_incumbent: bool = False
    on_gpu: bool = False
    _judged: int = 0
    _cost_to_beat: float | None = None

    def settle(self, trials: int, to_beat: Trial | None, confirmed_gain: float | None = None) -> None:
        """A verdict covers the first so many trials. Only one that leads `to_beat` calls for another.

        Its timing in the search may have been lucky, so a trial that leads by more than `confirmed_gain` does too.
        """
        self._judged, self._cost_to_beat = trials, to_beat.costs[0] if to_beat else None
        if to_beat and confirmed_gain and (default := self.store.default) and not default.failure:
            before = default.costs[0]
            self._cost_to_beat = max(
                to_beat.costs[0], before / confirmed_gain if before > 0 else before * confirmed_gain
            )

    def has_lead(self) -> bool:
        """Whether anything may beat the default, whatever has been judged."""
        return self.has_incumbent or self._leader(0, None) is not None

    def contender(self) -> Trial | None:
        """The trial that is waiting for a verdict."""
        return self._leader(self._judged, self._cost_to_beat)

    def is_needed(self) -> bool:
        return self.contender() is not None or (self.has_incumbent and not self._judged)

    def seconds(self, timing: float, rough_timing: float, least: bool = False) -> float:
        """With `least`, what it can shrink to for trials that are under way. A rough timing is one of the search."""
        if (best := ranking.best(self.store.trials)) is None:
            return 0.0
        span = self.meter.run_span
        if _FEWEST_USEFUL_TIMINGS * timing > _MOST_SHARE * span:
            return self._closing(rough_timing)
        if not self.is_needed():
            return self._closing(timing)
        timings = _TIMINGS_IF_EXACT if self._repeats_exactly else LEAST_TIMINGS
        timings += 0 if least else self._timings_for_groups(best)
        # A GPU's timings scatter so little that a few rounds decide. Elsewhere, fewer than a fair test seldom do.
        fewest = _FEWEST_USEFUL_TIMINGS if self.on_gpu or self._repeats_exactly else _TIMINGS_TO_DECIDE
        needed = max(fewest * timing, min(timings * timing, _MOST_SHARE_OF_TIMINGS * span))
        if self.is_short:
            needed = min(needed, (TIMINGS_TO_CREDIT if least else _TIMINGS_IF_SHORT) * timing)
        checks = (1 + self.store.state.get("default_builds", 1)) * self.check_seconds
        needed += checks
        rebuild = self.rebuild_seconds(best) + self.check_seconds
        # Judged by when the trial ended, so that the answer stays the same as the time runs down.
        left_when_found = self.meter.left() + (self.meter.spent() - best.spent) / self.meter.devices
        may_fit = _FEWEST_TO_CREDIT * timing + LUCKY_BUILD * rebuild <= min(
            _MOST_SHARE * span, left_when_found - checks
        )
        if may_fit and (not least or self._is_clear(best)):
            needed += BUILD_MARGIN * rebuild
        ample = min(self._ample_timings(best) * timing + checks + BUILD_MARGIN * rebuild, _AMPLE_SHARE * span)
        return max(needed, self._closing(timing), 0.0 if least else ample)

    def rebuild_seconds(self, trial: Trial) -> float:
        """Alone, with no cache and in a fresh process, as the default was built."""
        default, *others = self.store.trials
        # Neighbours slow a build and a used builder hastens it, so only builds of one kind compare.
        peers = [
            other.build_seconds
            for other in ranking.eligible(others)
            if (other.cached, other.in_used_worker) == (trial.cached, trial.in_used_worker)
        ]
        if trial is default or not self.on_gpu or len(peers) < _LEAST_PEERS:
            return max(trial.build_seconds, default.build_seconds)
        return default.build_seconds * max(1.0, trial.build_seconds / max(statistics.median(peers), 1e-9))

    @property
    def check_seconds(self) -> float:
        """For one build on every sample."""
        return _FINAL_CHECK * self.store.state.get("check_seconds", 0.0)

    @property
    def is_short(self) -> bool:
        """Whether a run on a GPU lasts only a few builds of the default."""
        default = self.store.default
        return self.on_gpu and default is not None and self.meter.run_span < _SHORT_RUN_BUILDS * default.build_seconds

    @property
    def _repeats_exactly(self) -> bool:
        return self.store.state.get("repeats_exactly", False)

    def _leader(self, after: int, cost: float | None) -> Trial | None:
        """Half of the least gain will do, since a search's timing is noisy and its builds have neighbours."""
        default, best = self.store.default, ranking.best(self.store.trials[after:])
        if best is None or default is None:
            return None
        if cost is None and default.failure:
            return best
        usual = 0.0 if self._repeats_exactly else USUAL_MIN_GAIN
        margin = math.log1p(usual if self.min_gain is None else self.min_gain) / 2
        return best if log_gain(default.costs[0] if cost is None else cost, best.costs[0]) > margin else None

    def _is_clear(self, lead: Trial) -> bool:
        """Builds under way are not given up to rebuild a trial whose lead may be one lucky timing."""
        return self._repeats_exactly or (ranking.gain(self.store.default, lead) or 0) >= _CLEAR_LEAD

    @staticmethod
    def _timings_for_groups(best: Trial) -> int:
        groups = {best.space[name].group for name in best.changes}
        return _TIMINGS_PER_GROUP * len(groups - {""}) if len(groups) > 1 else 0

    def _ample_timings(self, best: Trial) -> int:
        for_groups = self._timings_for_groups(best)
        if self._repeats_exactly:
            return _TIMINGS_IF_EXACT + for_groups
        if self.limits.trials is not None:  # The trials that were asked for come first.
            return _TIMINGS_BESIDE_TRIALS + for_groups
        return _AMPLE_TIMINGS + min(len(self.store.trials) // 3, _MOST_SELECTION_TIMINGS) + for_groups

    def _closing(self, timing: float) -> float:
        """To check the default and write the record, and if that costs little, to judge a lead that comes late."""
        for_default = (
            0.0
            if self._judged
            else min(1.5 * timing, _MOST_SHARE_OF_TIMINGS * self.meter.run_span) + self.check_seconds
        )
        return max(for_default, min(LEAST_TIMINGS * timing + _RECORD_SECONDS, _CLOSING_SHARE * self.meter.span))
