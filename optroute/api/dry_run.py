"""What a study would do, with nothing built."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from optroute.api.model_setup import announced_choice, selection_of
from optroute.api.planning import make_plan, require_an_end, set_up
from optroute.families.setup import families_for
from optroute.settings import Settings
from optroute.settings.command_backend import check_programs
from optroute.settings.inheritance import KNOB_SETTINGS, fitted
from optroute.space import Space
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.reader import StoredStudy
from optroute.text import counted
from optroute.units import format_duration
from optroute.workers.steps import in_worker
from optroute.workers.tracker import tracked


@dataclass(frozen=True)
class DryRun:
    """What `tune(..., dry_run=True)` gives back once all input has passed its checks.

    Attributes:
        space: The knobs that would be searched.
        estimate: Sentences on the size of the space and the cost of the search.
        notes: What the set-up found, such as how it read the samples.
        warnings: What should be heeded before the real run, such as a set that is too small for its goal.
    """

    space: Space
    estimate: list[str]
    notes: list[str]
    warnings: list[str]


class _Keeping(Listener):
    """Keeps what it hears, and passes it on if it has someone to tell."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
        if self._listener:
            self._listener.note(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        if self._listener:
            self._listener.warn(text)


def rehearse(
    settings: Settings, folder: StudyFolder | None, listener: Listener, inherited: Mapping[str, Any]
) -> DryRun:
    heard = _Keeping(listener)
    with tracked(listener.step):
        if inherited.keys() & KNOB_SETTINGS:
            with set_up(settings, _Keeping(), runs=False) as setup:
                settings = fitted(settings, inherited, setup.description.space, heard)
        space = check_without_building(settings, folder, heard)
    return DryRun(space, cost_estimate(settings, space, folder), heard.notes, heard.warnings)


def check_without_building(settings: Settings, folder: StudyFolder | None, listener: Listener) -> Space:
    """Refuse all that a real run would refuse before or at its first build."""
    require_an_end(settings)
    if folder:
        folder.check_usable()
    if settings.command and settings.study_file and not settings.ray:
        check_programs(settings.command, settings.study_file.parent)
    return space_of(settings, folder, listener)


def space_of(settings: Settings, folder: StudyFolder | None, listener: Listener) -> Space:
    """Check all input, and give the space that would be searched. With no model, the backend's own knobs."""
    if settings.model or settings.command:
        with set_up(settings, listener, runs=False) as setup:
            return make_plan(settings, setup, folder, listener).space
    with ExitStack() as stack:
        choice = announced_choice(stack, settings, listener, runs=False)
        backend, families = choice.backend, families_for(choice.backend.name, None, vars(settings))
        declare = partial(backend.declare, families, selection_of(settings))
        description = in_worker(choice.devices[0], declare, f"listing {backend.title}'s knobs")
    for note in description.notes:
        listener.note(note)
    return description.space


def cost_estimate(settings: Settings, space: Space, folder: StudyFolder | None) -> list[str]:
    """What can be told of the cost before any build."""
    size = space.size
    routes = counted(size, "route") if size < 10**9 else f"about 10^{math.floor(math.log10(size))} routes"
    lines = [f"The space has {counted(sum(len(knob.values) > 1 for knob in space), 'knob')} to search, and {routes}."]
    if settings.trials:
        lines.append(f"The search stops at {counted(min(settings.trials, size), 'trial')}.")
    if settings.budget:
        share = "shared by the cluster's devices"
        wall = f"or {format_duration(settings.budget / max(1, len(settings.devices)))} of wall time"
        lines.append(
            f"The budget is {format_duration(settings.budget)} of device time, {share if settings.ray else wall}."
        )
    if settings.deadline:
        lines.append(f"The run ends within {format_duration(settings.deadline)}.")
    known = [StudyFolder(path) for path in (folder and folder.path, settings.from_) if path]
    trials = next((StoredStudy(other.path).trials for other in known if other.exists()), [])
    if not trials:
        return [*lines, "What a trial costs is known only once the default has been built."]
    seconds = max(1e-3, sum(trial.seconds for trial in trials) / len(trials))
    fits = (
        f", so the budget holds about {settings.budget / seconds:,.0f} if built one by one" if settings.budget else ""
    )
    return [*lines, f"Earlier trials took {format_duration(seconds)} each{fits}."]
