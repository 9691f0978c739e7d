"""Measuring a delivered file as it was built, whatever the settings say today. This runs in a worker."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Exclusive, Measurement, Request
from optroute.backends.model import ModelBackend
from optroute.backends.reopening import reopen


def measure_delivered(
    backend: Backend, details: dict[str, Any], plugins: list[Path], request: Request, exclusive: Exclusive
) -> Measurement:
    if not isinstance(backend, ModelBackend):
        return backend.measure(request, exclusive)
    with closing(reopen(backend.name, request.artifact, details, backend.timing.cuda_graph, plugins)) as runner:
        return backend.measure_loaded(runner, request, exclusive)
