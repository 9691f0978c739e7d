"""A Python function as a backend: nothing is built, and a measurement is one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Built, Description, SelfTimed
from optroute.errors import InputError
from optroute.measure.energy import with_energy
from optroute.objective import BARE
from optroute.space import Route, Space
from optroute.workers.device import Exclusive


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

    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> nullcontext[SelfTimed]:
        return nullcontext(_Call(self.function, route))


@dataclass(frozen=True)
class _Call(SelfTimed):
    function: Callable[[Any], Any]
    route: Route

    def run(self, wanted: Set[str], exclusive: Exclusive) -> dict[str, float]:
        return with_energy(self._once) if "energy" in wanted else self._once()

    def _once(self) -> dict[str, float]:
        returned = self.function(dict(self.route))
        metrics = returned if isinstance(returned, Mapping) else {BARE: returned}
        if not metrics or not all(hasattr(value, "__float__") for value in metrics.values()):
            raise InputError(
                f"The objective returned {returned!r}. Return a number, or a mapping of metrics to numbers."
            )
        return {str(name): float(value) for name, value in metrics.items()}
