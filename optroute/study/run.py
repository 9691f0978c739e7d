"""One run of a study: open or create it, search, confirm and deliver. Only this module knows all the parts."""

from __future__ import annotations

import math
import secrets
import shutil
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import cached_property

from optroute.errors import DeviceLost, InputError, MachineFault
from optroute.measure.paired_test import ALPHA
from optroute.record import Record, write_record
from optroute.samplers import make_sampler
from optroute.study import advice, ranking
from optroute.study.confirm.confirmation import Confirmation, Terms
from optroute.study.confirm.delivery import deliver
from optroute.study.confirm.evidence import Evidence
from optroute.study.confirm.finalists import FinalistQueue, goal_to_confirm, picked_trial
from optroute.study.confirm.profiling import Profiler
from optroute.study.confirm.remeasure import Remeasurer
from optroute.study.evaluator import Evaluator
from optroute.study.events import Listener, Reporter, Status
from optroute.study.ledger import Ledger
from optroute.study.meter import DevicePool, Meter
from optroute.study.pacing import OUT_OF_TIME, Pacing
from optroute.study.plan import Plan
from optroute.study.reserve import Reserve
from optroute.study.result import Result
from optroute.study.search.inline import search_inline
from optroute.study.search.proposer import Proposer
from optroute.study.search.scheduler import Scheduler
from optroute.study.search.trial_writer import TrialWriter
from optroute.study.storage.builds import BuildStore
from optroute.study.storage.folder import StudyFolder, is_current
from optroute.study.storage.sqlite import Database
from optroute.study.storage.store import Header, Store
from optroute.study.trial import count_failures
from optroute.units import format_duration
from optroute.workers.blame import blaming_the_machine


def run_study(plan: Plan, folder: StudyFolder | None, listener: Listener) -> Result:
    """The caller holds the folder's lock."""
    runs_users_function = plan.backend.artifact_name is None
    with nullcontext() if runs_users_function else blaming_the_machine(), closing(_open_store(plan, folder)) as store:
        return _Run(plan, store, folder, listener).result()


def _open_store(plan: Plan, folder: StudyFolder | None) -> Store:
    header = Header(plan.space, plan.objective, plan.backend.name, plan.identity)
    if folder is None:
        return Store(header)
    if not folder.has_trials():
        for leftover in (folder.builds, folder.caches):
            shutil.rmtree(leftover, ignore_errors=True)
        return Database.create(folder.database, header, settings=plan.settings)
    return folder.open()


class _Run:
    def __init__(self, plan: Plan, store: Store, folder: StudyFolder | None, listener: Listener) -> None:
        self._plan, self._store, self._folder, self._listener = plan, store, folder, listener
        seed = store.state.get("seed", secrets.randbits(32)) if plan.seed is None else plan.seed
        sampler = make_sampler(plan.sampler, seed)
        name = plan.sampler if isinstance(plan.sampler, str) else type(plan.sampler).__name__
        store.put(settings=plan.settings, context=plan.context.to_json(), sampler=name, seed=seed)
        spent = folder.read_spent(store.trials) if folder else 0.0
        deadline = None if plan.limits.deadline is None else plan.started + plan.limits.deadline
        in_workers, older, first = plan.backend.artifact_name is not None, plan.warm_start, plan.devices[0]
        self._seed = sampler.seed
        self._reporter = Reporter(listener)
        self._meter = Meter(plan.limits.budget, spent, len(plan.devices), plan.started, deadline)
        self._pool = DevicePool(plan.devices, self._meter, self._reporter)
        self._builds = BuildStore(folder.builds if folder and in_workers else None)
        self._builds.discard_if(lambda place, build: plan.backend.is_outdated(place, build.details))
        caches = folder.caches if folder else None
        self._evaluator = Evaluator(
            plan.backend, plan.evaluations, store.space, plan.objective, self._builds, caches, first, plan.watched
        )
        on_gpu = first.pauses_builds
        self._reserve = Reserve(store, self._meter, plan.limits, plan.min_gain, bool(older.incumbent), on_gpu)
        self._pacing = Pacing(
            store, self._meter, plan.limits, self._reserve if plan.confirm else None, in_workers, on_gpu
        )
        guide = plan.backend.guide()
        self._proposer = Proposer(sampler, store, self._pacing, plan.first, plan.cheap, older.observations, guide)
        self._ledger = Ledger(store, self._meter, spent)
        self._evidence = Evidence(plan, store, self._pool, self._reporter, Profiler(plan, self._builds, self._pool))
        self._confirmations = self._confirmation_calls = 0
        self._confirmation_seconds = 0.0
        self._wants_time = False
        """Whether the search last ended for lack of time alone."""

    def result(self) -> Result:
        plan, store, folder = self._plan, self._store, self._folder
        path = folder.path if folder else None
        self._listener.follow(self._status, plan.objective)
        standing = self._settle_earlier_verdict() if plan.search else None
        has_work = plan.search and self._has_work()
        if plan.search and not has_work and store.trials:
            why = f"{self._proposer.reason_to_stop()}.{advice.way_to_go_on(self._pacing)}"
            if record := self._standing_record():
                self._listener.note(f"Nothing ran, and best/ is unchanged, because {why}")
                return Result.from_record(record, store.header, store.trials, path)
            self._listener.note(f"No new trial ran, because {why}")
        with self._meter.reported_to(folder.write_spent) if folder else nullcontext():
            self._ledger.charge("set-up")
            if has_work:
                self._name_the_statistic()
                self._search()
            if not store.trials:
                raise self._nothing_measured()
            if not plan.confirm:
                return Result(self._proposer.recommended(), folder=path, trials=tuple(store.trials))
            record = self._conclude(standing if self._wants_time else None, has_work)
            while self._wants_time and self._has_work():
                self._listener.note(
                    f"The confirmation left {format_duration(self._meter.left())}, so the search goes on."
                )
                self._search()
                record = self._conclude(record, has_work)
            return Result.from_record(record, store.header, store.trials, path)

    def _name_the_statistic(self) -> None:
        """A trial's line has no room for it."""
        context, goals = self._plan.context, self._plan.objective.goals
        if context.method:
            labels = " and ".join(context.label(goal.name or "latency") for goal in goals)
            self._listener.note(f"Each trial shows its {labels}.")

    def _has_work(self) -> bool:
        return self._proposer.has_work((self._plan.limits.jobs or 1) * len(self._pool))

    @cached_property
    def _scheduler(self) -> Scheduler:
        if len(self._pool) > 1:
            names = ", ".join(device.name for device in self._pool)
            self._listener.note(f"Holding {len(self._pool)} devices, each charged to the budget: {names}.")
        return Scheduler(
            self._evaluator, self._pool, self._proposer, self._pacing, self._store, self._reporter, self._ledger
        )

    def _search(self) -> None:
        store, proposer, reporter = self._store, self._proposer, self._reporter
        reporter.phase = "searching"
        if self._pacing.in_workers:
            self._scheduler.run()
        else:
            writer = TrialWriter(store, self._builds, self._meter, reporter)
            search_inline(self._evaluator, proposer, writer, self._ledger, has_default=bool(store.trials))
            self._ledger.save()
            advice.announce_end(self._pacing, 1, reporter, proposer.reason_to_stop())
        self._wants_time = proposer.reason_to_stop() in (OUT_OF_TIME, None)

    def _conclude(self, standing: Record | None, has_searched: bool) -> Record:
        """Confirm and deliver, unless the `standing` verdict covers all that the search has found since."""
        if standing and not self._reserve.is_needed():
            return self._kept(standing)
        while True:
            try:
                record = self._confirm(standing, has_searched)
            except DeviceLost as fault:
                self._pool.lose(self._pool[0], fault)
            else:
                self._reserve.settle(len(self._store.trials), ranking.best(self._store.trials))
                return record

    def _confirm(self, standing: Record | None, has_searched: bool) -> Record:
        plan, store, folder, reporter = self._plan, self._store, self._folder, self._reporter
        reporter.phase, began = "confirming", self._meter.spent()
        who = "the best trials and the default are" if store.trials[1:] else "the default is"
        self._listener.note(f"Confirming: {who} checked and timed again.")
        picked = picked_trial(store.trials, plan.pick)
        recommended, goal = None if picked else self._proposer.recommended(), goal_to_confirm(store.trials, picked)
        remeasurer = self._remeasurer(goal)
        # Each further confirmation has half the alpha, so that together they err no more often than ALPHA.
        alpha, has_lead = ALPHA / 2**self._confirmations, bool(picked) or self._reserve.has_lead()
        terms = Terms(plan.min_gain, alpha, self._wants_time, has_lead, self._reserve.rebuild_seconds)
        with remeasurer.opened():
            finalists = FinalistQueue(
                store.trials, remeasurer, reporter, picked, recommended, plan.warm_start.incumbent
            )
            outcome = Confirmation(store.trials, finalists, remeasurer, reporter, self._seed, terms).run()
            self._confirmations, self._confirmation_calls = self._confirmations + 1, remeasurer.calls
            self._confirmation_seconds += self._meter.spent() - began
            self._ledger.charge("confirming")
            self._ledger.save()
            earlier, in_best = standing or self._delivered, standing or self._intact
            if in_best and (failure := outcome.suspect_failure(in_best, store.space)):
                raise MachineFault(
                    f"A route that worked before now fails ({failure}), so best/ is left as it is. "
                    "If the machine is sound, move best/ away to have it replaced."
                )
            if earlier and outcome.yields_to(earlier, self._confirmations > 1):
                if contender := None if outcome.complete else self._reserve.contender():
                    earlier.confirmation.unconfirmed_trial = contender.number
                self._listener.note("Nothing was confirmed to beat the result in best/, so that result is kept.")
                return self._kept(earlier) if has_searched else earlier
            if in_best and not earlier and not outcome.complete:
                raise InputError(
                    "The result in best/ must be confirmed again, and the time ran out, so it is left as it is. "
                    "Run `optroute finish DIR` before you use it."
                )
            if not outcome.complete:
                reporter.warn(
                    "The time ran out before the confirmation ended. Run `optroute finish DIR` to complete it."
                )
            record = self._evidence.record_of(outcome, self._confirmation_seconds)
            if folder:
                for note in deliver(plan.backend, self._builds, outcome, record, folder.best):
                    self._listener.warn(note)
        return record

    def _remeasurer(self, goal: int) -> Remeasurer:
        evaluator = replace(self._evaluator, device=self._pool[0], timeout=self._pacing.timeout())
        if not self._wants_time:
            self._pacing.idle_builders = 0
        for device in self._pool:  # Builders that have built are kept for a search that may go on.
            wanted = max(math.ceil(self._pacing.idle_builders / len(self._pool)), int(device is evaluator.device))
            replace(evaluator, device=device).keep_ready("build", wanted)
        seconds = self._meter.left() if self._plan.search else math.inf
        timing, cold_build = self._pacing.timing_seconds(), self._store.trials[0].build_seconds
        check = self._reserve.check_seconds
        return Remeasurer(evaluator, self._reporter, goal, seconds, timing, check, cold_build, self._confirmation_calls)

    def _kept(self, earlier: Record) -> Record:
        record = self._evidence.brought_up_to_date(earlier, self._confirmation_seconds)
        if self._folder:
            write_record(record, self._folder.best)
        return record

    def _settle_earlier_verdict(self) -> Record | None:
        """An earlier run's verdict, if it left nothing open. No time is then reserved to confirm it again."""
        record, trials = self._delivered, self._store.trials
        if not record or not record.winner or not record.is_settled or not 1 < record.study.trials <= len(trials):
            return None
        if self._has_new_min_gain(record):
            return None
        winner = next((trial for trial in trials if trial.number == record.winner.trial), None)
        self._reserve.settle(record.study.trials, winner, record.speedup.estimate if record.speedup else None)
        return record

    def _standing_record(self) -> Record | None:
        """The delivered record, unless another confirmation could add to it."""
        if self._folder and self._plan.confirm:
            self._folder.read_record()  # With nothing to search, a damaged record is reported, not replaced.
        record = self._delivered
        if record and is_current(record, self._store.trials):
            is_final = record.confirmation.complete and not self._has_new_min_gain(record)
            return record if is_final or self._meter.left() <= 0 else None
        return None

    def _has_new_min_gain(self, record: Record) -> bool:
        """Whether --min-gain has changed since the record's finalist was judged."""
        asked, applied = self._plan.min_gain, record.confirmation.min_gain
        return asked is not None and record.confirmation.challenger is not None and asked != applied

    @cached_property
    def _delivered(self) -> Record | None:
        """What an earlier run left in best/, if it is intact and its verdict still stands."""
        if why := self._why_outdated:
            self._listener.warn(f"The result in best/ {why}, so it is confirmed again.")
        return None if why else self._intact

    @cached_property
    def _why_outdated(self) -> str | None:
        if not (record := self._intact) or not self._folder:
            return None
        plan, best = self._plan, self._folder.best
        if record.study.identity.get("tolerance") != plan.identity.get("tolerance"):
            return "was judged by an earlier accuracy rule"
        if record.optroute.startswith("0.1.") and (stale := record.corrected({"latency", *plan.objective.metrics})):
            return f"was judged by figures for {' and '.join(stale)} that could be too low"
        if record.winner and plan.backend.is_outdated(best, record.winner.build.details):
            return "could be wrong on another CPU"
        return None

    @cached_property
    def _intact(self) -> Record | None:
        record = None
        if (folder := self._folder) is None or not self._plan.confirm:
            return None
        with suppress(InputError):
            record = folder.read_record()
        for artifact in record.artifacts() if record else ():
            if changed := artifact.first_changed(folder.best):
                self._listener.warn(
                    f"{changed} is missing or has changed since it was delivered, so best/ is replaced."
                )
                return None
        return record

    def _status(self) -> Status:
        trials = list(self._store.trials)
        best = ranking.best(trials)
        return Status(
            phase=self._reporter.phase,
            spent=self._meter.spent(),
            budget=self._meter.total,
            trials=len(trials),
            trial_limit=self._plan.limits.trials,
            failures=count_failures(trials),
            running=self._reporter.running,
            best=best,
            gain=ranking.gain(self._store.default, best),
        )

    def _nothing_measured(self) -> InputError:
        if not self._plan.search:
            return InputError(
                "The study has no trial yet, so there is nothing to deliver. Run `optroute resume DIR` first."
            )
        spent = self._meter.spent()
        flags = advice.flags_for_time(self._pacing, max(120.0, 10 * spent / self._meter.devices))
        return InputError(
            f"The time given is too small: after {format_duration(spent)} the default route had not been built and "
            f"timed. Resume with at least {flags}. If a build should not take that long, the compiler may hang on this "
            "model: try to build it without optroute."
        )
