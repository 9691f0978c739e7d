"""One run of a study: set up, search and confirm. This module joins the parts and orders the phases."""

from __future__ import annotations

import secrets
import shutil
from contextlib import closing, nullcontext
from functools import cached_property

from optroute.record import Record
from optroute.samplers import make_sampler
from optroute.study import advice, ranking
from optroute.study.budget import OUT_OF_TIME, Budget
from optroute.study.confirm.conclusion import Conclusion
from optroute.study.confirm.evidence import Evidence
from optroute.study.confirm.profiling import Profiler
from optroute.study.earlier_result import EarlierResult
from optroute.study.evaluator import Evaluator
from optroute.study.events import Listener, Phase, Reporter, Status
from optroute.study.forecast import Forecast
from optroute.study.leads import Leads
from optroute.study.ledger import Ledger
from optroute.study.meter import DevicePool, Meter
from optroute.study.plan import Plan
from optroute.study.result import Result
from optroute.study.search.inline import search_inline
from optroute.study.search.proposer import Proposer
from optroute.study.search.scheduler import Scheduler
from optroute.study.search.trial_writer import TrialWriter
from optroute.study.storage.builds import BuildStore
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.sqlite import Database
from optroute.study.storage.store import Header, Store
from optroute.study.trial import count_failures
from optroute.units import format_duration
from optroute.workers.blame import blaming_the_machine


def run_study(plan: Plan, folder: StudyFolder | None, listener: Listener) -> Result:
    """Run the study in `folder`, or in memory. The caller holds the folder's lock."""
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
    """Each phase is a method that gives the next phase, or None when the run is over."""

    def __init__(self, plan: Plan, store: Store, folder: StudyFolder | None, listener: Listener) -> None:
        self._plan, self._store, self._folder, self._listener = plan, store, folder, listener
        seed = store.state.get("seed", secrets.randbits(32)) if plan.seed is None else plan.seed
        sampler = make_sampler(plan.sampler, seed)
        name = plan.sampler if isinstance(plan.sampler, str) else type(plan.sampler).__name__
        store.put(
            settings=plan.settings, context=plan.context.to_json(), sampler=name, seed=seed, analysis=plan.analysis
        )
        spent = folder.read_spent(store.trials) if folder else 0.0
        deadline = None if plan.limits.deadline is None else plan.started + plan.limits.deadline
        in_workers, older, first = plan.backend.artifact_name is not None, plan.warm_start, plan.devices[0]
        self._reporter = Reporter(listener)
        self._meter = Meter(plan.limits.budget, spent, len(plan.devices), plan.started, deadline)
        self._pool = DevicePool(plan.devices, self._meter, self._reporter)
        self._builds = BuildStore(folder.builds if folder and in_workers else None)
        self._builds.discard_if(lambda place, build: plan.backend.is_outdated(place, build.details))
        caches = folder.caches if folder else None
        self._evaluator = Evaluator(
            plan.backend, plan.evaluations, store.space, plan.objective, self._builds, caches, first, plan.watched
        )
        self._leads = leads = Leads(store, plan.min_gain, bool(older.incumbent))
        forecast = Forecast(store, in_workers, first.pauses_builds, plan.limits.jobs, plan.final_check_factor)
        self._budget = budget = Budget(
            plan.limits, self._meter, store, self._builds, forecast, leads if plan.confirm else None
        )
        guide = plan.backend.guide()
        self._proposer = Proposer(sampler, store, budget, plan.first, plan.cheap, older.observations, guide)
        self._ledger, self._earlier = Ledger(store, self._meter, spent), EarlierResult(plan, folder, listener)
        evidence = Evidence(plan, store, self._pool, self._reporter, Profiler(plan, self._builds, self._pool))
        self._conclusion = Conclusion(
            evidence, self._earlier, self._evaluator, self._proposer, budget, leads, self._ledger
        )
        self._record: Record | None = None
        """The verdict that stands: an earlier run's until this run has its own."""
        self._has_searched = self._has_confirmed = False
        self._wants_time = False
        """Whether the search last ended for lack of time alone."""

    def result(self) -> Result:
        store, folder = self._store, self._folder
        self._listener.follow(self._status, self._plan.objective)
        phase = self._set_up()
        with self._meter.reported_to(folder.write_spent) if folder and phase else nullcontext():
            if phase:  # A run that has nothing to do is not charged.
                self._ledger.charge("set-up")
            while phase:
                self._reporter.phase = phase
                phase = self._search() if phase is Phase.SEARCHING else self._confirm()
            path = folder.path if folder else None
            if self._record is None:
                return Result(self._proposer.recommended(), folder=path, trials=tuple(store.trials))
            return Result.from_record(self._record, store.header, store.trials, path)

    def _set_up(self) -> Phase | None:
        plan, trials = self._plan, self._store.trials
        if not plan.search:
            return Phase.CONFIRMING
        self._record = record = self._earlier.settled(trials)
        if record and record.winner:
            winner = next((trial for trial in trials if trial.number == record.winner.trial), None)
            gain = record.speedup.estimate if record.speedup else None
            self._leads.settle(record.study.trials, record.verdict, winner, gain)
        if self._has_work():
            if plan.context.method:  # A trial's line has no room for the name of its statistic.
                labels = " and ".join(plan.context.label(goal.name or "latency") for goal in plan.objective.goals)
                self._listener.note(f"Each trial shows its {labels}.")
            return Phase.SEARCHING
        if trials:
            why = f"{self._proposer.reason_to_stop()}.{advice.way_to_go_on(self._budget)}"
            self._record = self._earlier.final(trials, has_time=self._meter.left() > 0)
            if self._record:
                self._listener.note(f"Nothing ran, and best/ is unchanged, because {why}")
                return None
            self._listener.note(f"No new trial ran, because {why}")
        return Phase.CONFIRMING

    def _search(self) -> Phase:
        store, proposer, reporter = self._store, self._proposer, self._reporter
        if self._budget.forecast.in_workers:
            self._scheduler.run()
        else:
            writer = TrialWriter(store, self._builds, self._meter, reporter)
            search_inline(self._evaluator, proposer, writer, self._ledger, has_default=bool(store.trials))
            self._ledger.save()
            advice.announce_end(self._budget, 1, reporter, proposer.reason_to_stop())
        self._has_searched, self._wants_time = True, proposer.reason_to_stop() in (OUT_OF_TIME, None)
        return Phase.CONFIRMING

    def _confirm(self) -> Phase | None:
        if not self._store.trials:
            raise advice.nothing_measured(self._budget, self._plan.search)
        if not self._plan.confirm:
            return None
        # An earlier run's verdict is taken on trust only to save time that the search can use.
        standing = self._record if self._wants_time or self._has_confirmed else None
        self._record = self._conclusion.reach(standing, self._wants_time, self._has_searched)
        self._has_confirmed = True
        if not self._wants_time or not self._has_work():
            return None
        self._listener.note(f"The confirmation left {format_duration(self._meter.left())}, so the search goes on.")
        return Phase.SEARCHING

    def _has_work(self) -> bool:
        return self._proposer.has_work((self._plan.limits.jobs or 1) * len(self._pool))

    @cached_property
    def _scheduler(self) -> Scheduler:
        if len(self._pool) > 1:
            names = ", ".join(device.name for device in self._pool)
            self._listener.note(f"Holding {len(self._pool)} devices, each charged to the budget: {names}.")
        return Scheduler(
            self._evaluator, self._pool, self._proposer, self._budget, self._store, self._reporter, self._ledger
        )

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
