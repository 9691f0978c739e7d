"""Which trial is far enough ahead to need a verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass

from optroute.measure.paired_test import USUAL_MIN_GAIN
from optroute.measure.stats import log_gain
from optroute.study import ranking
from optroute.study.storage.store import Store
from optroute.study.trial import Trial


@dataclass
class Leads:
    store: Store
    min_gain: float | None
    has_incumbent: bool
    judged: int = 0
    """The number of trials that the standing verdict covers."""
    has_gain: bool = False
    """Whether the standing verdict delivers a route other than the default."""
    _cost_to_beat: float | None = None

    def settle(self, trials: int, verdict: str, to_beat: Trial | None, gain: float | None = None) -> None:
        """Note a verdict on so many trials. A later trial leads if it beats `to_beat`, or the confirmed `gain`."""
        self.judged, self.has_gain = trials, verdict in ("faster", "default-failed")
        self._cost_to_beat = to_beat.costs[0] if to_beat else None
        if to_beat and gain and (default := self.store.trials[0]).costs:  # The search may have timed it luckily.
            before = default.costs[0]
            self._cost_to_beat = max(to_beat.costs[0], before / gain if before > 0 else before * gain)

    def exist(self) -> bool:
        """Whether anything may beat the default, whether or not it has been judged."""
        return self.has_incumbent or self._leader(0, None) is not None

    def contender(self) -> Trial | None:
        """The leading trial that no verdict covers."""
        return self._leader(self.judged, self._cost_to_beat)

    def await_verdict(self) -> bool:
        return self.contender() is not None or (self.has_incumbent and not self.judged)

    def _leader(self, after: int, cost: float | None) -> Trial | None:
        """Half of the least gain makes a lead, since the search's timings are noisy and its builds have neighbours."""
        default, best = self.store.default, ranking.best(self.store.trials[after:])
        if best is None or default is None or (cost is None and default.failure):
            return best
        usual = 0.0 if self.store.state.get("repeats_exactly") else USUAL_MIN_GAIN
        least = math.log1p(usual if self.min_gain is None else self.min_gain) / 2
        return best if log_gain(default.costs[0] if cost is None else cost, best.costs[0]) > least else None
