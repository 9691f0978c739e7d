"""A backend on its devices, ready to build."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from optroute.backends.base import Backend, Description
from optroute.errors import InputError
from optroute.evaluation.base import Evaluation, OwnReport
from optroute.files import digest
from optroute.measure.energy import no_energy_counter
from optroute.record import Context
from optroute.space import Space
from optroute.study.storage.identity import differences
from optroute.text import suggestion
from optroute.workers.device import Device
from optroute.workers.steps import on_each


@dataclass(frozen=True)
class Setup:
    backend: Backend
    devices: Sequence[Device]
    description: Description
    identity: dict[str, str]
    """What must stay the same for the study to be resumed, besides the description's own."""
    context: Context = field(default_factory=Context)
    """Sections for the record."""
    evaluations: Sequence[Evaluation] = (OwnReport(),)
    profiler: Evaluation | None = None
    analysis: dict[str, Any] = field(default_factory=dict)
    """What the families have learnt from the samples. The study stores it, so that it is measured only once."""

    def require_metrics(self, metrics: Set[str]) -> None:
        """Only a run shows which metrics a command or a function has."""
        known = {name for evaluation in self.evaluations for name in evaluation.metrics}
        known -= set() if self.description.counts_energy else {"energy"}
        if known and (unknown := sorted(metrics - known)):
            cure = no_energy_counter() if unknown[0] == "energy" else suggestion(unknown[0], sorted(known))
            raise InputError(f"A limit or the objective names {unknown[0]!r}, which cannot be measured here. {cure}")


def describe(backend: Backend, devices: Sequence[Device], call: Callable[[], Description] | None = None) -> Description:
    """`call` takes the place of the backend's own `describe`."""
    first, *others = on_each(devices, call or backend.describe, f"getting {backend.name} ready")
    for device, other in zip(devices[1:], others, strict=True):
        if changed := differences(first.identity, other.identity):
            raise InputError(
                f"Timings on unlike devices do not compare: {devices[0].name} has {first.identity.get(changed[0])}, "
                f"and {device.name} has {other.identity.get(changed[0])}. Use devices of one kind."
            )
    return first


def space_identity(space: Space) -> str:
    return digest([[(knob.name, knob.values, knob.default) for knob in space], space.forbid])
