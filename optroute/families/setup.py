"""Letting families of knobs run the samples before the search."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial

from optroute.backends.model import ModelBackend
from optroute.study.events import Listener
from optroute.workers.local.device import LocalDevice
from optroute.workers.steps import in_worker


def analysed(backend: ModelBackend, listener: Listener) -> ModelBackend:
    """The backend with what its families have learnt. The references must have been written."""
    families = list(backend.families)
    for position, family in enumerate(families):
        if family.needs_analysis and backend.gate:
            listener.note("Measuring the model's ranges and sensitivities on the samples, before any build.")
            with closing(LocalDevice()) as host:
                call = partial(family.analysed, backend.workload, backend.gate)
                families[position], notes = in_worker(host, call, "measuring the model's parts")
            for note in notes:
                listener.note(note)
    return replace(backend, families=tuple(families))
