"""`tune`, `resume` and `finish`."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from optroute.api.notebook import listening
from optroute.api.planning import make_plan, require_an_end, set_up
from optroute.errors import InputError
from optroute.settings import Settings
from optroute.settings.earlier import for_the_record
from optroute.settings.inheritance import fitted, inherit
from optroute.settings.study_file import read_study_file
from optroute.study.events import Listener
from optroute.study.meter import charging_set_up
from optroute.study.result import Result
from optroute.study.run import run_study
from optroute.study.storage.folder import StudyFolder
from optroute.workers.blame import blaming_the_machine
from optroute.workers.steps import within
from optroute.workers.tracker import tracked

if TYPE_CHECKING:
    from optroute.api.dry_run import DryRun


@overload
def tune(model: str | Path, study: str | Path | None = None, *, dry_run: Literal[True], **settings: Any) -> DryRun: ...
@overload
def tune(model: str | Path, study: str | Path, *, dry_run: Literal[False] = False, **settings: Any) -> Result: ...
def tune(
    model: str | Path,
    study: str | Path | None = None,
    *,
    dry_run: bool = False,
    reset: str | Sequence[str] = (),
    **settings: Any,
) -> Result | DryRun:
    """Tune an ONNX model, or run a TOML study file, in the folder `study`. A study that is there already is resumed.

    The keyword arguments are the flags of `optroute tune`, such as `budget="30m"`, `trials=50` or `from_="old"`.
    With `from_`, the settings that are not given are the older study's, apart from those that `reset` names.

    `inputs` may also be an iterable of samples or of pairs of a sample and its labels, such as a `DataLoader`, or a
    function that gives one, and `labels` an array. Those are not stored: give them again to `resume`, `finish` and
    `verify`.

    With `dry_run`, all input is checked and nothing is built or written, so `study` may be left out.
    """
    folder = None if study is None else StudyFolder(study)
    if not folder and not dry_run:
        raise InputError("A study needs a folder for its trials and its result. Give study=FOLDER.")
    with listening() as listener:
        inheritance = inherit(settings_for(Path(model), settings), folder, reset, listener)
        if folder and not dry_run:
            return run(inheritance.settings, folder, listener, inherited=inheritance.inherited)
        from optroute.api.dry_run import rehearse  # It loads the model backends, which a command study can do without.

        return rehearse(inheritance.settings, folder, listener, inheritance.inherited)


def resume(study: str | Path, **settings: Any) -> Result:
    """Go on with a stopped study. `budget` and `trials` are new totals, and files may be given at new paths."""
    folder = StudyFolder(study)
    with listening() as listener:
        return run(stored_settings(folder, settings), folder, listener)


def finish(study: str | Path, *, pick: int | None = None, **settings: Any) -> Result:
    """Confirm and deliver a stopped study now. `pick` names the trial to confirm, such as one of the Pareto front."""
    folder = StudyFolder(study)
    with listening() as listener:
        return run(stored_settings(folder, settings), folder, listener, search=False, pick=pick)


def settings_for(source: Path, given: dict[str, Any]) -> Settings:
    """A study file's settings, or a model's, under the ones given."""
    is_study_file = source.suffix.lower() == ".toml"
    return (read_study_file(source) if is_study_file else Settings.read({"model": source})).updated(given)


def stored_settings(folder: StudyFolder, given: dict[str, Any]) -> Settings:
    with closing(folder.open()) as store:
        if store.header.backend == "function":
            raise InputError(f"The study in {folder.path} tunes a Python function. To go on, call optroute.minimize.")
        stored = store.state["settings"]
    for place, other in (("devices", "ray"), ("ray", "devices")):  # A new place to run replaces the old.
        if given.get(place):
            stored.pop(other, None)
    return Settings.read(stored).updated(given)


def run(
    settings: Settings,
    folder: StudyFolder,
    listener: Listener,
    started: float | None = None,
    search: bool = True,
    pick: int | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Result:
    started = time.monotonic() if started is None else started
    require_an_end(settings)
    with blaming_the_machine(), folder.locked(), ExitStack() as stack:
        devices = len(settings.devices) or 1
        # A spent study must get far enough to say so, and `finish` heeds no limit.
        limits = [settings.deadline, settings.budget and not folder.exists() and settings.budget / devices]
        seconds = min(filter(None, limits if search else []), default=math.inf) - (time.monotonic() - started)
        with (
            folder.setting_up() as publish,
            tracked(listener.step, publish),
            charging_set_up(folder, devices, started),
            within(seconds),
        ):
            setup = stack.enter_context(set_up(settings, listener, analysis=folder.analysis()))
            settings = fitted(settings, inherited or {}, setup.description.space, listener)
            plan = make_plan(settings, setup, folder, listener)
        context = plan.context.model_copy(update={"settings": for_the_record(settings)})
        return run_study(replace(plan, context=context, started=started, search=search, pick=pick), folder, listener)
