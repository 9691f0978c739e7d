"""Search a compiler's knobs within a budget, and deliver the fastest result that is still accurate."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from optroute.telemetry import turn_telemetry_off
from optroute.version import VERSION

__version__ = VERSION

turn_telemetry_off()

if TYPE_CHECKING:
    from optroute import report
    from optroute.api.export import export
    from optroute.api.load import load
    from optroute.api.minimize import minimize
    from optroute.api.tune import finish, resume, tune
    from optroute.api.verify import verify
    from optroute.comparison import compare
    from optroute.errors import AccuracyFailed, BuildFailed, InputError, MachineFault
    from optroute.samplers import make_sampler
    from optroute.space import Knob, Space
    from optroute.study.result import Result

__all__ = [
    "AccuracyFailed",
    "BuildFailed",
    "InputError",
    "Knob",
    "MachineFault",
    "Result",
    "Space",
    "compare",
    "export",
    "finish",
    "load",
    "make_sampler",
    "minimize",
    "report",
    "resume",
    "tune",
    "verify",
]

# Every worker process imports this package, so a name is loaded only when it is asked for.
_HOMES = {
    "errors": ("AccuracyFailed", "BuildFailed", "InputError", "MachineFault"),
    "space": ("Knob", "Space"),
    "samplers": ("make_sampler",),
    "study.result": ("Result",),
    "comparison": ("compare",),
    "api.verify": ("verify",),
    "api.export": ("export",),
    "api.load": ("load",),
    "api.minimize": ("minimize",),
    "api.tune": ("finish", "resume", "tune"),
}


def __getattr__(name: str) -> Any:
    if name == "report":
        return import_module("optroute.report")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"optroute.{module}"), name)
    raise AttributeError(f"module 'optroute' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
