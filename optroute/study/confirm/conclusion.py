"""The confirming phase of a run: get a verdict, and decide whether it replaces the result in `best/`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from optroute.errors import DeviceLost, InputError, MachineFault
from optroute.measure.paired_test import ALPHA
from optroute.record import Record, write_record
from optroute.study import ranking
from optroute.study.budget import Budget
from optroute.study.confirm.confirmation import Confirmation, Outcome, Terms
from optroute.study.confirm.delivery import deliver
from optroute.study.confirm.evidence import Evidence
from optroute.study.confirm.finalists import FinalistQueue, goal_to_confirm, picked_trial
from optroute.study.confirm.remeasure import Candidate, Remeasurer
from optroute.study.earlier_result import EarlierResult
from optroute.study.evaluator import Evaluator
from optroute.study.leads import Leads
from optroute.study.ledger import Ledger
from optroute.study.search.faults import step_timeout
from optroute.study.search.proposer import Proposer
from optroute.text import change_words


@dataclass
class Conclusion:
    evidence: Evidence
    earlier: EarlierResult
    evaluator: Evaluator
    proposer: Proposer
    budget: Budget
    leads: Leads
    ledger: Ledger
    _confirmations: int = 0
    _calls: int = 0
    _seconds: float = 0.0
    _default: Candidate | None = None

    def reach(self, standing: Record | None, is_hurried: bool, has_searched: bool) -> Record:
        """Confirm and deliver, unless the `standing` verdict covers all that the search has found since."""
        if standing and not self.leads.await_verdict():
            return self._kept(standing)
        trials, pool = self.budget.store.trials, self.evidence.pool
        while True:
            try:
                record = self._confirm(standing, is_hurried, has_searched)
            except DeviceLost as fault:
                pool.lose(pool[0], fault)
            else:
                self.leads.settle(len(trials), record.verdict, ranking.best(trials))
                return record

    def _confirm(self, standing: Record | None, is_hurried: bool, has_searched: bool) -> Record:
        plan, reporter, trials = self.evidence.plan, self.evidence.reporter, self.budget.store.trials
        who = "the best trials and the default are" if trials[1:] else "the default is"
        reporter.listener.note(f"Confirming: {who} checked and timed again.")
        began, picked = self.budget.meter.spent(), picked_trial(trials, plan.pick)
        recommended = None if picked else self.proposer.recommended()
        remeasurer = self._remeasurer(goal_to_confirm(trials, picked), is_hurried)
        # Each further confirmation has half the alpha, so that together they err no more often than ALPHA.
        alpha, has_lead = ALPHA / 2**self._confirmations, bool(picked) or self.leads.exist()
        terms = Terms(plan.min_gain, alpha, is_hurried, has_lead, self._default)
        with remeasurer.opened():
            finalists = FinalistQueue(trials, remeasurer, reporter, picked, recommended, plan.warm_start.incumbent)
            outcome = Confirmation(trials, finalists, remeasurer, reporter, self.proposer.seed, terms).run()
            self._confirmations, self._calls = self._confirmations + 1, remeasurer.calls
            if (default := outcome.default) and default.costs and default.build in remeasurer.builds.of(trials[0].key):
                self._default = default
            self._seconds += self.budget.meter.spent() - began
            self.ledger.charge("confirming")
            self.ledger.save()
            return self._delivered(outcome, standing, has_searched)

    def _delivered(self, outcome: Outcome, standing: Record | None, has_searched: bool) -> Record:
        """Put the outcome in `best/`, unless the result that is there has the better claim."""
        plan, reporter, folder = self.evidence.plan, self.evidence.reporter, self.earlier.folder
        earlier, in_best = standing or self.earlier.valid, standing or self.earlier.intact
        if in_best and (failure := outcome.suspect_failure(in_best, self.budget.store.space)):
            raise MachineFault(
                f"A route that worked before now fails ({failure}), so best/ is left as it is. "
                "If the machine is sound, move best/ away to have it replaced."
            )
        if earlier and outcome.yields_to(earlier, self._confirmations > 1):
            if contender := None if outcome.complete else self.leads.contender():
                earlier.confirmation.unconfirmed_trial = contender.number
            reporter.listener.note("Nothing was confirmed to beat the result in best/, so that result is kept.")
            return self._kept(earlier) if has_searched else earlier
        if in_best and not earlier and not outcome.complete:
            raise InputError(
                "The result in best/ must be confirmed again, and the time ran out, so it is left as it is. "
                "Run `optroute finish DIR` before you use it."
            )
        if not outcome.complete:
            best = ranking.best(self.budget.store.trials)
            gain = ranking.gain(self.budget.store.default, best) or 0
            lead = f" Trial {best.number} measured {gain:.3f}× in the search." if best and gain > 1 else ""
            reporter.warn(f"The time ran out before the confirmation ended.{lead} Run `optroute finish DIR` to go on.")
        if outcome.verdict == "nothing-eligible":
            timed = (trial for trial in self.budget.store.trials if trial.metrics)
            runs = {" ".join(change_words(trial.changes)) or "the default route": trial.metrics for trial in timed}
            for sentence in plan.objective.unmet(runs):
                reporter.warn(sentence)
        record = self.evidence.record_of(outcome, self._seconds)
        for note in deliver(plan.backend, self.evaluator.builds, outcome, record, folder.best) if folder else ():
            reporter.listener.warn(note)
        return record

    def _remeasurer(self, goal: int, is_hurried: bool) -> Remeasurer:
        pool, forecast = self.evidence.pool, self.budget.forecast
        evaluator = replace(self.evaluator, device=pool[0], timeout=step_timeout(self.budget))
        if not is_hurried:
            forecast.idle_builders = 0
        for device in pool:  # Builders that have built are kept for a search that may go on.
            wanted = max(math.ceil(forecast.idle_builders / len(pool)), int(device is evaluator.device))
            replace(evaluator, device=device).keep_ready("build", wanted)
        seconds = self.budget.meter.left() if self.evidence.plan.search else math.inf
        return Remeasurer(evaluator, self.evidence.reporter, goal, seconds, forecast, self._calls)

    def _kept(self, earlier: Record) -> Record:
        record = self.evidence.brought_up_to_date(earlier, self._seconds)
        if self.earlier.folder:
            write_record(record, self.earlier.folder.best)
        return record
