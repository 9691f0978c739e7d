"""A Python function as a backend: nothing is built, and a measurement is one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Built, Description, Exclusive, Measurement, Request
from optroute.errors import InputError
from optroute.measure.energy import with_energy
from optroute.objective import BARE
from optroute.space import Route, Space


@dataclass(frozen=True)
class FunctionBackend(Backend):
    function: Callable[[Any], Any]
    space: Space

    name = "function"
    artifact_name = None

    def describe(self) -> Description:
        return Description(self.space)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        return Built()

    def measure(self, request: Request, exclusive: Exclusive) -> Measurement:
        call = partial(self._call, request.route)
        return Measurement(with_energy(call) if "energy" in request.metrics else call())

    def _call(self, route: Route) -> dict[str, float]:
        returned = self.function(dict(route))
        metrics = returned if isinstance(returned, Mapping) else {BARE: returned}
        if not metrics or not all(hasattr(value, "__float__") for value in metrics.values()):
            raise InputError(
                f"The objective returned {returned!r}. Return a number, or a mapping of metrics to numbers."
            )
        return {str(name): float(value) for name, value in metrics.items()}
