"""One run of a study: open or create it, search, confirm and deliver. Only this module knows all the parts."""

from __future__ import annotations

import math
import secrets
import shutil
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

from optroute.errors import MACHINE_ERRNOS, DeviceLost, InputError, MachineFault
from optroute.record import Record
from optroute.samplers import make_sampler
from optroute.study import advice, ranking
from optroute.study.budget import Budget, DevicePool
from optroute.study.confirm.confirmation import Confirmation
from optroute.study.confirm.delivery import deliver
from optroute.study.confirm.evidence import compose
from optroute.study.confirm.finalists import FinalistQueue, goal_to_confirm, picked_trial
from optroute.study.confirm.remeasure import Remeasurer
from optroute.study.evaluator import Evaluator
from optroute.study.events import Listener, Reporter, Status
from optroute.study.pacing import Pacing
from optroute.study.plan import Plan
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


def run_study(plan: Plan, folder: StudyFolder | None, listener: Listener) -> Result:
    """The caller holds the folder's lock."""
    try:
        with closing(_open_store(plan, folder)) as store:
            return _Run(plan, store, folder, listener).result()
    except OSError as error:
        if error.errno in MACHINE_ERRNOS and plan.backend.artifact_name is not None:
            raise MachineFault(str(error)) from error
        raise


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
        self._budget = Budget(plan.limits.budget, spent, len(plan.devices), plan.started, deadline)
        self._pool = DevicePool(plan.devices, self._budget, self._reporter)
        self._builds = BuildStore(folder.builds if folder and in_workers else None)
        caches = folder.caches if folder else None
        self._evaluator = Evaluator(plan.backend, store.space, plan.objective, self._builds, caches, first)
        self._pacing = Pacing(
            store, self._budget, plan.limits, plan.confirm, bool(older.incumbent), in_workers, first.pauses_builds
        )
        guide = plan.backend.guide()
        self._proposer = Proposer(sampler, store, self._pacing, plan.first, plan.cheap, older.observations, guide)

    def result(self) -> Result:
        plan, store, folder = self._plan, self._store, self._folder
        path = folder.path if folder else None
        self._listener.follow(self._status, plan.objective)
        has_work = plan.search and self._proposer.has_work((plan.limits.jobs or 1) * len(self._pool))
        if plan.search and not has_work and store.trials:
            why = f"{self._proposer.reason_to_stop()}.{advice.way_to_go_on(self._pacing)}"
            if record := self._standing_record():
                self._listener.note(f"Nothing ran: {why}")
                return Result.from_record(record, store.header, store.trials, path)
            self._listener.note(f"No trial ran: {why}")
        with self._budget.reported_to(folder.write_spent) if folder else nullcontext():
            if has_work:
                self._search()
            if not store.trials:
                raise self._nothing_measured()
            if not plan.confirm:
                return Result(self._proposer.recommended(), folder=path, trials=tuple(store.trials))
            return Result.from_record(self._confirm_on_any_device(), store.header, store.trials, path)

    def _search(self) -> None:
        store, proposer, reporter = self._store, self._proposer, self._reporter
        if len(self._pool) > 1:
            names = ", ".join(device.name for device in self._pool)
            self._listener.note(f"Holding {len(self._pool)} devices, each charged to the budget: {names}.")
        if self._pacing.in_workers:
            Scheduler(self._evaluator, self._pool, proposer, self._pacing, store, reporter).run()
        else:
            writer = TrialWriter(store, self._builds, self._budget, reporter)
            search_inline(self._evaluator, proposer, writer, has_default=bool(store.trials))
            advice.announce_end(self._pacing, 1, reporter, proposer.reason_to_stop())

    def _confirm_on_any_device(self) -> Record:
        while True:
            try:
                return self._confirm()
            except DeviceLost as fault:
                self._pool.lose(self._pool[0], fault)

    def _confirm(self) -> Record:
        plan, store, folder, reporter = self._plan, self._store, self._folder, self._reporter
        reporter.phase, search_seconds = "confirming", self._budget.spent()
        self._listener.note("Confirming: the finalists and the default are timed afresh, in turn.")
        picked = picked_trial(store.trials, plan.pick)
        recommended, goal = None if picked else self._proposer.recommended(), goal_to_confirm(store.trials, picked)
        evaluator = replace(self._evaluator, device=self._pool[0], timeout=self._pacing.timeout())
        for idle in self._pool[1:]:
            replace(evaluator, device=idle).keep_ready("build", 0)
        seconds = self._budget.left() if plan.search else math.inf
        remeasurer = Remeasurer(evaluator, goal, seconds, self._pacing.timing_seconds(), store.trials[0].build_seconds)
        with remeasurer.opened():
            finalists = FinalistQueue(
                store.trials, remeasurer, reporter, picked, recommended, plan.warm_start.incumbent
            )
            outcome = Confirmation(store.trials, finalists, remeasurer, reporter, self._seed).run()
            record = compose(plan, store, outcome, self._pool, search_seconds, self._seed, reporter.warnings)
            if folder and (earlier := self._better_proven(folder, record)):
                self._listener.warn("The result that was confirmed earlier stays in best/.")
                return earlier
            if folder:
                deliver(plan.backend, self._builds, outcome, record, folder.best)
        return record

    def _standing_record(self) -> Record | None:
        """The delivered record, unless another confirmation could add to it."""
        record = self._intact_record(self._folder) if self._folder and self._plan.confirm else None
        if record and is_current(record, self._store.trials):
            return record if record.confirmation.complete or self._budget.left() <= 0 else None
        return None

    def _better_proven(self, folder: StudyFolder, record: Record) -> Record | None:
        """A confirmation that ran out of time must not take a delivered gain away."""
        if record.confirmation.complete:
            return None
        with suppress(InputError):
            if (earlier := self._intact_record(folder)) and earlier.verdict in ("faster", "default-failed"):
                return earlier
        return None

    def _intact_record(self, folder: StudyFolder) -> Record | None:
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
            spent=self._budget.spent(),
            budget=self._budget.total,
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
                "The study has no trial yet, so there is nothing to deliver. Run `optroute resume` first."
            )
        spent = self._budget.spent()
        flags = advice.flags_for_time(self._pacing, max(120.0, 10 * spent / self._budget.devices))
        return InputError(
            f"The time given is too small: after {format_duration(spent)} the default route had not been built and "
            f"timed. Resume with at least {flags}."
        )
