"""`minimize`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optroute import samplers
from optroute.api.planning import make_plan
from optroute.backends.function import FunctionBackend
from optroute.errors import InputError
from optroute.settings import Settings
from optroute.space import Route, Space
from optroute.space.space import Combination
from optroute.study.events import Listener
from optroute.study.result import Result
from optroute.study.run import run_study
from optroute.study.setup import Setup, space_identity
from optroute.study.storage.folder import StudyFolder
from optroute.workers.device import InlineDevice

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

_ARGUMENT_OF = {"objective": "goal", "limit": "limits"}


def minimize(
    objective: Callable[[Any], float | Mapping[str, float]],
    space: Space,
    sampler: str | BaseSampler = samplers.DEFAULT,
    trials: int | None = None,
    seed: int | None = None,
    *,
    study: str | Path | None = None,
    confirm: bool = False,
    budget: str | float | None = None,
    patience: int | None = None,
    target: float | None = None,
    goal: str | Iterable[str] | None = None,
    limits: str | Iterable[str] | None = None,
    pin: Route | None = None,
    exclude: str | Iterable[str] | None = None,
    forbid: Iterable[Combination] | None = None,
    first: Iterable[Route] | None = None,
    from_: str | Path | None = None,
    min_gain: str | float | None = None,
) -> Result:
    """Search `space` for the route with the lowest `objective`, calling it in this thread, the default route first.

    Args:
        objective: Takes a route, and gives a number or a mapping of metrics. It may raise `BuildFailed` or
            `AccuracyFailed`, which prunes the trial. Any other exception reaches the caller.
        sampler: A name, or an Optuna sampler.
        trials: The study's total of finished trials. Give this, or `budget`.
        study: A folder in which to store the study, and from which to resume it.
        confirm: Measure the finalists again, in at most 200 further calls, and set `verdict`.
        goal: Which metrics to optimise, like `--objective`: `"energy"`, `"latency+0.5*energy"` or a list of several.
        limits: Bounds on metrics, such as `"memory<=2GiB"`.

    The other arguments are the flags of `optroute tune` with the same names.
    """
    started = time.monotonic()
    if not callable(objective) or not isinstance(space, Space):
        raise InputError("minimize takes a function and then an optroute.Space. Check the order of the arguments.")
    if trials is None and budget is None:
        raise InputError("A study needs a budget or a number of trials. Give trials=100 or budget='10m'.")
    given: dict[str, Any] = {
        "trials": trials,
        "seed": seed,
        "budget": budget,
        "patience": patience,
        "target": target,
        "from_": from_,
        "min_gain": min_gain,
    }
    given |= {"objective": goal, "limit": limits, "pin": pin, "exclude": exclude, "forbid": forbid, "first": first}
    settings = Settings.read({k: v for k, v in given.items() if v is not None}, name=lambda f: _ARGUMENT_OF.get(f, f))
    if isinstance(sampler, str):
        samplers.check_name(sampler)
    backend, listener = FunctionBackend(objective, space), Listener()
    setup = Setup(backend, [InlineDevice()], backend.describe(), {"knobs": space_identity(space)})
    folder = None if study is None else StudyFolder(study)
    with folder.locked() if folder else nullcontext():
        plan = make_plan(settings, setup, folder, listener)
        return run_study(replace(plan, sampler=sampler, confirm=confirm, started=started), folder, listener)
