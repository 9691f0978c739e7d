"""One run of a study: open or create it, search, confirm and deliver."""

from __future__ import annotations

import os
import secrets
import shutil
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from optroute.errors import MACHINE_ERRNOS, DeviceLost, InputError, MachineFault
from optroute.files import first_changed
from optroute.samplers import make_sampler
from optroute.study import advice
from optroute.study.budget import Budget
from optroute.study.confirm.confirmation import Confirmation, goal_to_confirm
from optroute.study.confirm.delivery import deliver
from optroute.study.confirm.evidence import compose
from optroute.study.confirm.remeasure import Remeasurer
from optroute.study.events import Listener
from optroute.study.plan import Plan
from optroute.study.result import Result
from optroute.study.search.faults import lose_device
from optroute.study.search.scheduler import Scheduler
from optroute.study.state import Study
from optroute.study.storage.builds import BuildStore
from optroute.study.storage.folder import StudyFolder, is_current
from optroute.study.storage.identity import check_identity
from optroute.study.storage.sqlite import Database
from optroute.study.storage.store import Header, Store
from optroute.units import format_duration


def run_study(plan: Plan, folder: StudyFolder | None, listener: Listener) -> Result:
    """The caller holds the folder's lock."""
    try:
        with closing(_open_store(plan, folder)) as store:
            return _run(_assemble(plan, store, folder, listener), folder)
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
    store = folder.open()
    try:
        check_identity(store.header.identity, plan.identity, folder)
    except InputError:
        store.close()
        raise
    return store


def _assemble(plan: Plan, store: Store, folder: StudyFolder | None, listener: Listener) -> Study:
    seed = store.state.get("seed", secrets.randbits(32)) if plan.seed is None else plan.seed
    sampler = make_sampler(plan.sampler, seed)
    name = plan.sampler if isinstance(plan.sampler, str) else type(plan.sampler).__name__
    store.put(settings=plan.settings, context=plan.context, sampler=name, seed=seed)
    spent = folder.read_spent(store.trials) if folder else 0.0
    deadline = None if plan.limits.deadline is None else plan.started + plan.limits.deadline
    budget = Budget(plan.limits.budget, spent, len(plan.devices), plan.started, deadline)
    builds, caches = (BuildStore(folder.builds), folder.caches) if folder else (BuildStore(Path(os.devnull)), None)
    return Study(plan, store, builds, caches, budget, sampler, listener, list(plan.devices))


def _run(study: Study, folder: StudyFolder | None) -> Result:
    search, path = Scheduler(study), folder.path if folder else None
    study.listener.follow(study.status, study.plan.objective)
    has_work = study.plan.search and search.has_work()
    if study.plan.search and not has_work and study.trials:
        why = f"{search.reason_to_stop()}.{advice.way_to_go_on(study)}"
        if record := _standing_record(study, folder):
            study.listener.note(f"Nothing ran: {why}")
            return Result.from_record(record, study.store.header, study.trials, path)
        study.listener.note(f"No trial ran: {why}")
    with study.budget.reported_to(folder.write_spent) if folder else nullcontext():
        if has_work:
            _search(study, search)
        if not study.trials:
            raise _nothing_measured(study)
        if not study.plan.confirm:
            return Result(next(iter(study.recommended()), None), folder=path, trials=tuple(study.trials))
        return Result.from_record(_confirm_on_any_device(study, folder), study.store.header, study.trials, path)


def _standing_record(study: Study, folder: StudyFolder | None) -> dict[str, Any] | None:
    """The delivered record, unless another confirmation could add to it."""
    record = _intact_record(study, folder) if folder and study.plan.confirm else None
    if record and is_current(record, study.trials) and (record["confirmation"]["complete"] or study.budget.left() <= 0):
        return record
    return None


def _intact_record(study: Study, folder: StudyFolder) -> dict[str, Any] | None:
    record = folder.read_record()
    artifacts = [record[who]["artifact"] for who in ("winner", "default") if record[who]] if record else []
    for artifact in filter(None, artifacts):
        if changed := first_changed((folder.best / artifact["path"]).parent, artifact["files"]):
            study.listener.warn(f"{changed} is missing or has changed since it was delivered, so best/ is replaced.")
            return None
    return record


def _search(study: Study, search: Scheduler) -> None:
    if len(study.devices) > 1:
        names = ", ".join(device.name for device in study.devices)
        study.listener.note(f"Holding {len(study.devices)} devices, each charged to the budget: {names}.")
    search.run()
    study.listener.note(f"The search ended: {search.reason_to_stop() or 'its time is up'}.")


def _confirm_on_any_device(study: Study, folder: StudyFolder | None) -> dict[str, Any]:
    while True:
        try:
            return _confirm(study, folder)
        except DeviceLost as fault:
            if len(study.devices) == 1:
                raise
            lose_device(study, study.devices[0], fault)


def _confirm(study: Study, folder: StudyFolder | None) -> dict[str, Any]:
    """Gives the record."""
    study.phase, search_seconds = "confirming", study.budget.spent()
    study.listener.note("Confirming: the finalists and the default are timed afresh, in turn.")
    goal = goal_to_confirm(study)
    remeasurer = Remeasurer(study, goal)
    with remeasurer.opened():
        outcome = Confirmation(study, remeasurer, goal).run()
        record = compose(study, outcome, search_seconds)
        if folder and (earlier := _better_proven(study, folder, record)):
            study.listener.warn("The result that was confirmed earlier stays in best/.")
            record = earlier
        elif folder:
            deliver(study, outcome, record, folder.best)
    return record


def _better_proven(study: Study, folder: StudyFolder, record: dict[str, Any]) -> dict[str, Any] | None:
    """A confirmation that ran out of time must not take a delivered gain away."""
    if record["confirmation"]["complete"]:
        return None
    with suppress(InputError):
        if (earlier := _intact_record(study, folder)) and earlier["verdict"] in ("faster", "default-failed"):
            return earlier
    return None


def _nothing_measured(study: Study) -> InputError:
    if not study.plan.search:
        return InputError("The study has no trial yet, so there is nothing to deliver. Run `optroute resume` first.")
    spent = study.budget.spent()
    return InputError(
        f"The time given is too small: after {format_duration(spent)} the default route had not been built and timed. "
        f"Resume with at least {advice.flags_for_time(study, max(120.0, 10 * spent / study.budget.devices))}."
    )
