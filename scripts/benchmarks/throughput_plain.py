"""One turn of the plain loop. It is a module of its own so that its process imports no more than it needs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from optroute.backends.base import Backend
from optroute.evaluation.base import Evaluation, Measurement, Request, measure
from optroute.workers.device import Exclusive


def build_check_and_time(
    backend: Backend, evaluations: Sequence[Evaluation], request: Request, exclusive: Exclusive
) -> tuple[Measurement, float]:
    """Gives the measurement, and the seconds of the work that follows the start-up."""
    backend.warm_up(building=True)
    started = time.monotonic()
    built = backend.build(request.route, request.artifact)
    return measure(replace(request, details=built.details), backend, evaluations, exclusive), time.monotonic() - started
