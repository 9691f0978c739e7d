"""From settings to a backend that is set up, and from that to the plan of a run."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Description
from optroute.backends.guide import Guide
from optroute.errors import InputError
from optroute.files import to_json
from optroute.objective import Objective
from optroute.samplers import SWEEPS
from optroute.settings import MODEL_SECTIONS, Settings, flag_of
from optroute.space import Route, Space
from optroute.space.narrowing import narrowed
from optroute.study.events import Listener
from optroute.study.plan import Limits, Plan
from optroute.study.setup import Setup
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.identity import check_identity, differences
from optroute.study.warm_start import WarmStart, read_warm_start
from optroute.study.watch import WatchedFiles
from optroute.text import counted
from optroute.version import VERSION
from optroute.workload.samples.sources import NOT_STORED, is_loaded


def require_an_end(settings: Settings) -> None:
    if settings.budget is None and settings.trials is None and settings.deadline is None:
        raise InputError("A study needs a budget or a number of trials. Give --budget 30m or --trials 50.")


@contextmanager
def set_up(
    settings: Settings, listener: Listener, runs: bool = True, analysis: Mapping[str, Any] | None = None
) -> Iterator[Setup]:
    """Without `runs`, input is checked and knobs are listed, and nothing is built."""
    settings.full_objective()
    with ExitStack() as stack:
        # Each kind of study imports only what it needs: ONNX alone takes half a second.
        if settings.command:
            from optroute.settings.command_backend import set_up_command

            if misplaced := list(settings.given(MODEL_SECTIONS)):
                raise InputError(f"{flag_of(misplaced[0])} is for a model, and this study runs commands. Leave it out.")
            yield set_up_command(stack, settings, listener)
        else:
            from optroute.api.model_setup import set_up_model

            if settings.knobs:
                raise InputError("[knobs] is for a command study. To restrict a model's knobs, use pin or exclude.")
            yield set_up_model(stack, settings, listener, runs, analysis or {})


def full_identity(settings: Settings, setup: Setup) -> dict[str, str]:
    objective = settings.full_objective().to_json()
    ranked_by = Objective.parse(objective["goals"]).metrics or {"latency"}
    corrected = setup.context.corrected(ranked_by)
    return {
        "backend": setup.backend.name,
        **setup.identity,
        **setup.description.identity,
        "objective": ", ".join([*(objective["goals"] or ["min:latency"]), *objective["limits"]]),
        "how the objective is measured": " and ".join(f"corrected {name}" for name in corrected),
        "restrictions on knobs": to_json([settings.pin, settings.exclude, settings.forbid]),
    }


def make_plan(settings: Settings, setup: Setup, folder: StudyFolder | None, listener: Listener) -> Plan:
    description, identity = setup.description, full_identity(settings, setup)
    objective = settings.full_objective()
    setup.require_metrics(objective.metrics)
    is_resumed = folder is not None and folder.has_trials()
    if folder and is_resumed:
        header = folder.header()
        if any(map(is_loaded, settings.inputs)) and "samples" in differences(header.identity, identity):
            raise InputError(
                f"The study in {folder.path} cannot go on, because the loader yields other samples than before, or in "
                "another order. An unseeded shuffle or a random transform is a likely cause. Make it yield the same "
                f"each time, or start a new study: give another --study folder and --from {folder.path}"
            )
        check_identity(header.identity, identity, folder)
        space = header.space  # On another host, the backend may offer other thread counts.
    else:
        space = narrowed(description.space, settings.pin, settings.exclude, settings.forbid, description.absent)
    if {knob.name for knob in space} == {knob.name for knob in description.space}:
        for note in description.notes:
            listener.note(note)
    else:
        listener.note(f"This study goes on with its own {counted(len(space), 'knob')}. A new study would offer others.")
    versions = {"python": platform.python_version(), "optroute": VERSION}
    suggested = first_routes(description, setup.backend.guide(), space)
    guesses = () if settings.sampler in SWEEPS else description.guesses
    return Plan(
        backend=setup.backend,
        devices=setup.devices,
        space=space,
        objective=objective,
        limits=Limits(**{field.name: getattr(settings, field.name) for field in fields(Limits)}),
        sampler=settings.sampler,
        seed=settings.seed,
        evaluations=setup.evaluations,
        profiler=setup.profiler,
        analysis=setup.analysis,
        first=[*_first(settings, space, description.space), *suggested, *_that_fit(space, guesses)],
        min_gain=settings.min_gain,
        cheap=list(_that_fit(space, description.cheap)),
        warm_start=_warm_start(settings, setup.backend, space, identity, is_resumed, listener),
        identity=identity,
        watched=list(_watched(settings, setup)),
        settings=settings.given(),
        context=setup.context.model_copy(update={"environment": {**description.environment, **versions}}),
        single_build=_single_build(settings),
    )


def first_routes(description: Description, guide: Guide | None, space: Space) -> Iterator[Route]:
    """The guide's, each on as much of the base as the user allows, and then the families' own."""
    base = {name: to for name, to in description.base.items() if any(_that_fit(space, [{name: to}]))}
    guided = ({**base, **route} for route in (guide.first(space) if guide else ()))
    return _that_fit(space, [*guided, *description.first])


def _watched(settings: Settings, setup: Setup) -> Iterator[WatchedFiles]:
    """The user's files, with the hashes that the set-up found."""
    if workload := setup.context.workload:
        for model in (workload.model, *workload.variants.values()):
            yield WatchedFiles([Path(model.path), *map(Path, model.weights)], model.sha256)
        for file in (*workload.inputs, *workload.references, *workload.labels):
            if not is_loaded(file.path):  # It has run, and runs again only in a set-up, which compares what it gave.
                yield WatchedFiles([Path(file.path)], file.sha256)
    for rule in setup.context.accuracy.rules.values() if setup.context.accuracy else ():
        function = {"function": settings.accuracy_function, "score": settings.score}.get(rule["metric"])
        if function and function != NOT_STORED:
            yield WatchedFiles([Path(function.rpartition(":")[0])], rule["sha256"])
    if settings.plugins:
        yield WatchedFiles(settings.plugins, setup.identity["plugins"])
    for name, expected in setup.identity.items():
        if name.startswith("source ") and settings.study_file:
            yield WatchedFiles([settings.study_file.parent / name.removeprefix("source ")], expected)


def _first(settings: Settings, space: Space, unrestricted: Space) -> list[Route]:
    """A single build tries none of them, so its pins may contradict them, as those of a record's `rebuild` do."""
    if settings.trials == 1:
        return list(_that_fit(space, [_allowed(unrestricted, route) for route in settings.first]))
    return [_allowed(space, route) for route in settings.first]


def _allowed(space: Space, route: Route) -> Route:
    if not space.allows(space.encode(route)):
        raise InputError(f"The route {dict(route)} is to be tried first, and is also forbidden. Drop one of the two.")
    return route


def _that_fit(space: Space, routes: Iterable[Route]) -> Iterator[Route]:
    """The routes, less those that the user's restrictions rule out."""
    for route in routes:
        with suppress(InputError):
            yield _allowed(space, route)


def _warm_start(
    settings: Settings, backend: Backend, space: Space, identity: dict[str, str], is_resumed: bool, listener: Listener
) -> WarmStart:
    if settings.from_ is None:
        return WarmStart()
    if is_resumed and not settings.from_.exists():
        listener.warn(f"{settings.from_} is gone, so the study goes on without the trials that --from took from it.")
        return WarmStart()
    older = read_warm_start(settings.from_, space, identity, listener)
    if older.incumbent and backend.is_outdated(older.incumbent.folder, older.incumbent.build.details):
        older = replace(older, incumbent=None)
    dropped = f" Knobs that no longer exist: {', '.join(older.dropped_knobs[:10])}." if older.dropped_knobs else ""
    kept = " Its delivered file is timed again, and is kept unless a new one is faster." if older.incumbent else ""
    listener.note(f"Starting from {counted(len(older.observations), 'trial')} in {settings.from_}.{dropped}{kept}")
    return older


def _single_build(settings: Settings) -> list[str]:
    if not (source := settings.study_file or settings.model):
        return []
    command = ["optroute", "tune", str(source), "--study=rebuilt", "--trials=1"]
    for name, value in settings.given(MODEL_SECTIONS).items():
        if isinstance(value, bool):
            command.append(flag_of(name if value else f"no_{name}"))
        elif name != "model" and value is not None:
            items = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            command += [f"{flag_of(name)}={item}" for item in (items if isinstance(items, list) else [items])]
    return [*command, *(f"--pin={name}={value}" for name, value in settings.pin.items())]
