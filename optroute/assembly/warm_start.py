"""What `--from` points at: an older study, or a trtexec tuning cache."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from optroute.assembly.tuning_cache import TuningCache
from optroute.errors import InputError
from optroute.space import Route, Space, Value
from optroute.study.events import Listener
from optroute.study.warm_start import WarmStart, from_past_trials, from_study
from optroute.text import counted

_EVALUATION_KEYS = (
    "samples",
    "references",
    "tolerance",
    "timing",
    "objective",
    "how the objective is measured",
    "restrictions on knobs",
)
"""These parts of an identity never reach a model's artifact. All others count, so each family answers for itself."""


def read_warm_start(path: Path, space: Space, identity: dict[str, str], listener: Listener) -> WarmStart:
    if not path.is_file():
        return from_study(path, space, identity, may_differ=_EVALUATION_KEYS if "model" in identity else ())
    cache = TuningCache.read(path)
    if cache.unreadable:
        listener.warn(f"{path} has {counted(cache.unreadable, 'unreadable line')}. The study starts from the rest.")
    return from_past_trials((replace(old, route=_typed(old.route, space)) for old in cache.past_trials()), space)


def cached_routes(path: Path | None) -> list[Route]:
    """The routes that passed, where `path` is a tuning cache."""
    cached = TuningCache.read(path).past_trials() if path and path.is_file() else ()
    return [old.route for old in cached if old.failure is None]


def _typed(route: Route, space: Space) -> Route:
    """A cache has every value as text."""
    typed: dict[str, Value] = dict(route)
    for name, text in route.items():
        with suppress(InputError):
            typed[name] = space[name].values[space[name].find(text)] if name in space else text
    return typed
