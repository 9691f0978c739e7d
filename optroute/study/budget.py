"""The rule that divides a run's time between the search and the confirmation. docs/budgets.md states it for users.

The search always leaves time for a verdict, so that even its last trial can be confirmed. Once a trial leads, it leaves
time for a fair test and a second build too. A trial starts only if it should end before the time that is kept back.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from optroute.measure.paired_test import FAIR_ROUNDS, FIRST_LOOK, QUICK_LOOK
from optroute.study import ranking
from optroute.study.forecast import Forecast
from optroute.study.leads import Leads
from optroute.study.meter import Meter
from optroute.study.plan import Limits
from optroute.study.storage.builds import BuildStore
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

OUT_OF_TIME = "too little time is left for another trial"
VERDICT_PAIRS = 3
"""This many pairs of timings prove a clear gain. With two, the interval is too wide for most."""
_AMPLE_PAIRS, _AMPLE_SHARE = 50, 0.15
"""This many pairs nearly always find a gain of 5% among several finalists. They may take this share of a run."""
_MOST_SHARE = 0.75
"""A verdict that would take more of the time after the default's trial would leave nothing worth calling a search."""
_CLOSING_SHARE = 0.03
"""This share of a study is kept back for a late lead where a verdict is not assured."""
LUCKY, UNLUCKY = 0.8, 1.1
"""Builds and checks vary. One is worth trying in the first share of its expected time, and is planned the second."""
_CLEAR_LEAD = 1.02
"""A smaller lead may be one lucky timing, so no build under way is given up to build it again."""


@dataclass
class Budget:
    """Decides whether a trial may start or go on. It only reads its parts, and all its times are wall seconds."""

    limits: Limits
    meter: Meter
    store: Store
    builds: BuildStore
    forecast: Forecast
    leads: Leads | None
    """None in a run that confirms nothing."""

    def search_seconds_left(self, under_way: bool = False) -> float:
        """The time for the search. Trials that are `under_way` get more, since cutting them short wastes their work."""
        left = self.meter.left()
        return left if math.isinf(left) else left - self.kept_back(under_way)

    def kept_back(self, under_way: bool = False) -> float:
        """The time that the search must leave for the confirmation."""
        if (leads := self.leads) is None or not self.store.trials:
            return 0.0
        best, forecast = ranking.best(self.store.trials), self.forecast
        verdict, closing = self._confirming(VERDICT_PAIRS), _CLOSING_SHARE * self.meter.span
        least = min(self._confirming(FIRST_LOOK), closing)
        if not leads.judged:  # Nothing is delivered without a last check of the default.
            least = max(least, forecast.default_check() + forecast.timing(in_search=True))
        if not leads.has_gain and self.seconds_for_a_verdict() <= self._left_after(self.store.trials[0]):
            least = max(least, verdict)
        if best is None or not leads.await_verdict():
            return least
        spare, rebuild = self._left_after(best) - verdict, forecast.rebuild(best) + forecast.check()
        if spare < (LUCKY - 1) * verdict and not leads.has_gain:  # A verdict that nearly fits is worth trying.
            return least
        is_exact = self.store.state.get("repeats_exactly", False)
        is_clear = is_exact or (ranking.gain(self.store.default, best) or 0) >= _CLEAR_LEAD
        pairs = FIRST_LOOK
        if forecast.builds_use_gpu or is_exact:  # Such timings hardly scatter.
            pairs = QUICK_LOOK + 1 if under_way else FAIR_ROUNDS
        rebuilds = LUCKY * rebuild <= spare and (is_clear or not under_way)
        ample = min(self._confirming(_AMPLE_PAIRS) + rebuild, _AMPLE_SHARE * self.meter.run_span)
        return max(self._confirming(pairs) + UNLUCKY * rebuild * rebuilds, 0.0 if under_way or is_exact else ample)

    def seconds_for_a_verdict(self) -> float:
        """The time that the run must have left after the default's trial, if a clear gain is sure to be confirmed."""
        return self._confirming(VERDICT_PAIRS) / _MOST_SHARE

    def is_tight(self) -> bool:
        """Whether a fair test and a second build take all the time that this run can spare for its confirmation."""
        needed = self._confirming(FAIR_ROUNDS) + self.store.trials[0].build_seconds
        return self.leads is not None and needed > _AMPLE_SHARE * self.meter.run_span

    def fits(self, cheap: bool = False, pending: int = 0) -> bool:
        """Whether a trial that starts now, beside `pending` others, should end before the search does."""
        expected, left = self.forecast.trial(cheap), self.search_seconds_left()
        timing = self.forecast.timing(in_search=True)
        if expected + pending / 2 / self.meter.devices * timing < left:  # About half of the others are timed first.
            return True
        # Builds vary widely, so a short trial, or one that nearly fits, gets time that nothing else would use.
        is_idle = not pending and self.forecast.in_workers and self.leads is not None and not self.leads.await_verdict()
        return is_idle and left > (timing if expected <= _AMPLE_SHARE * self.meter.span else LUCKY * expected)

    def trials_left(self, pending: int = 0) -> int | None:
        return None if self.limits.trials is None else self.limits.trials - len(self.store.trials) - pending

    def limits_reached(self, pending: int = 0, cheap: bool = False) -> Iterator[tuple[str, str]]:
        """Each limit that lets no further trial start, as its flag and the reason to give the user."""
        limits, trials = self.limits, self.store.trials
        if limits.trials is not None and len(trials) + pending >= limits.trials:
            yield "--trials", "the study has all the trials that were asked for"
        if not self.fits(cheap, pending):
            yield "--budget", OUT_OF_TIME
        best = ranking.best(trials) if limits.patience or limits.target else None
        if limits.patience and sum(trial.number > (best.number if best else 0) for trial in trials) >= limits.patience:
            yield "--patience", f"the last {limits.patience} trials brought nothing better"
        if limits.target and (ranking.gain(self.store.default, best) or 0) >= limits.target:
            yield "--target", f"a trial reached the target of {limits.target:g}×"

    def _confirming(self, pairs: int) -> float:
        """The time for a test of so many pairs, after a check and a timing of each build that takes part."""
        forecast, is_default_checked = self.forecast, self.forecast.measured_timing is not None
        defaults = 0 if is_default_checked else max(1, len(self.builds.of(self.store.trials[0].key)))
        checks = forecast.check() + defaults * forecast.default_check()
        # The half timing is slack, since the search does not stop on the instant.
        return (2 * pairs + 1 + defaults + 0.5) * forecast.timing() + UNLUCKY * checks

    def _left_after(self, trial: Trial) -> float:
        """The time that this run had left when the trial ended. A plan based on it holds as the time runs down."""
        return min(self.meter.run_span, self.meter.left() + (self.meter.spent() - trial.spent) / self.meter.devices)
