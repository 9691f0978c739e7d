"""History in, next route out. Each sampler is also an Optuna sampler."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from optroute.errors import InputError
from optroute.text import suggestion

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from optroute.samplers.base import RouteSampler

DEFAULT = "auto"
# Loaded on demand, since Optuna and SciPy take a second to import.
_CLASSES = {
    "auto": "auto.sampler:AutoSampler",
    "tpe": "stock:TpeSampler",
    "cma": "cma:CmaSampler",
    "genetic": "genetic:GeneticSampler",
    "random": "base:RandomSampler",
    "fast": "sweeps:FastSampler",
    "mixed": "sweeps:MixedSampler",
    "mixed-fast": "sweeps:MixedFastSampler",
    "full": "sweeps:FullSampler",
}
NAMES = tuple(_CLASSES)
SWEEPS = tuple(name for name, where in _CLASSES.items() if where.startswith("sweeps:"))


def check_name(name: str) -> str:
    if name not in _CLASSES:
        raise InputError(f"There is no sampler {name!r}. {suggestion(str(name), NAMES)}")
    return name


def make_sampler(sampler: str | BaseSampler, seed: int | None = None, trials: int | None = None) -> RouteSampler:
    """A sampler by its name, for `optuna.create_study`. Told the number of `trials`, `auto` ends by exploiting.

    Any other Optuna sampler comes back fit for optroute's own loop.
    """
    from optuna.samplers import BaseSampler

    from optroute.samplers.base import RouteSampler
    from optroute.samplers.stock import WrappedSampler

    if isinstance(sampler, RouteSampler):
        return sampler
    if isinstance(sampler, BaseSampler):
        return WrappedSampler(sampler, seed)
    return resolve_name(f"{__name__}.{_CLASSES[check_name(sampler)]}")(seed, trials)
