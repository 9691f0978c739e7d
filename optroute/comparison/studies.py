"""Real studies as runs to compare: those that exist, and new ones from a study file."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from optroute.api.planning import make_plan, set_up
from optroute.errors import InputError
from optroute.report.comparison import Run
from optroute.report.view import View
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.study.result import Result
from optroute.study.run import run_study
from optroute.study.storage.folder import StudyFolder

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

Study = str | Path | Result
UNCONFIRMED = "These are the searches' own timings, unconfirmed, so noise adds to every gain."
_MUST_MATCH = ("backend", "model", "objective")


def search(settings: Settings, sampler: str | BaseSampler, folder: StudyFolder, listener: Listener) -> View:
    """Run or resume one study. Nothing is confirmed, since only the search is compared."""
    started = time.monotonic()
    with folder.locked(), set_up(settings, listener) as setup:
        plan = make_plan(settings, setup, folder, listener)
        run_study(replace(plan, sampler=sampler, confirm=False, started=started), folder, listener)
    return View.of(folder.path)


def run_of(name: str, view: View, trials: int | None, budget: float | None) -> Run:
    """The study as it stood at those limits."""
    kept = [trial for trial in view.trials[:trials] if budget is None or trial.spent <= budget]
    return Run(name, [trial.costs[0] if trial.costs else math.nan for trial in kept], [trial.spent for trial in kept])


def labelled(studies: Iterable[Study] | Mapping[str, Study | Iterable[Study]]) -> list[tuple[str, View]]:
    """Each study under the label given, or else under its sampler's name."""
    groups = studies.items() if isinstance(studies, Mapping) else [("", studies)]
    found: dict[tuple[str, object], tuple[str, View]] = {}
    for label, members in groups:
        for study in [members] if isinstance(members, Study) else members:
            view = View.of(study)
            name = str(label) or view.state.get("sampler")
            if not view.trials:
                raise InputError(f"The study in {view.folder} has no trial yet. Leave it out.")
            if not name:
                raise InputError("A result without a folder needs a label. Give {'tpe': [result, ...], ...}.")
            found[name, view.folder.resolve() if view.folder else id(study)] = name, view  # Each counts once.
    return list(found.values())


def differences(views: Sequence[View]) -> list[str]:
    """Notes on how the studies differ. Raises if they are not of one problem."""
    if len({(len(view.objective.goals), view.objective.goals[0].maximise) for view in views}) > 1:
        raise InputError("These studies differ in their objective, so their gains do not compare. Leave some out.")
    stored = [view.identity for view in views if view.identity]
    names = dict.fromkeys(name for identity in stored for name in identity)
    unlike = [name for name in names if len({identity.get(name) for identity in stored}) > 1]
    if fatal := [name for name in unlike if name in _MUST_MATCH]:
        raise InputError(f"These studies differ in their {fatal[0]}, so their gains do not compare. Leave some out.")
    notes = [f"The studies differ in: {', '.join(unlike)}. That too may explain a gap."] if unlike else []
    return notes + ["Only the first objective is compared."] * (len(views[0].objective.goals) > 1)
