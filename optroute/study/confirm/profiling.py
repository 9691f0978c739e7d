"""Profiling the winner and the default. It comes after the verdict and in workers of its own, so it sways no timing."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, field
from functools import partial

from optroute.errors import OptrouteError
from optroute.evaluation.base import Evaluation, Request, measure
from optroute.record import LayerProfile
from optroute.study.confirm.remeasure import start_alarm
from optroute.study.meter import DevicePool
from optroute.study.plan import Plan
from optroute.study.storage.builds import Build, BuildStore
from optroute.workers.device import Job

_MOST_SECONDS, _MOST_TO_FINISH = 5.0, 120.0
"""For one artifact. `finish` has no budget, so it can profile a model that is slow to load."""
_OVERRUN_SECONDS = 3.0


@dataclass(frozen=True)
class Profiler:
    plan: Plan
    builds: BuildStore
    pool: DevicePool
    _known: dict[str, LayerProfile | None] = field(default_factory=dict)
    """By the build's name, since a run may confirm more than once."""

    def profile_of(self, build: Build) -> LayerProfile | None:
        """None if the backend has no profiler, if that fails, or if there is no time for it."""
        if self.plan.profiler and build.name not in self._known:
            self._known[build.name] = self._run(self.plan.profiler, build)
        return self._known.get(build.name)

    def _run(self, profiler: Evaluation, build: Build) -> LayerProfile | None:
        plan, folder, late = self.plan, self.builds.folder(build), threading.Event()
        if (left := self.pool.meter.left() + _OVERRUN_SECONDS if plan.search else math.inf) <= 0:
            return None
        artifact = folder / str(plan.backend.artifact_name)
        request = Request(plan.space.decode(build.key), artifact, "none", details=build.details)
        job = Job(
            partial(measure, request, plan.backend, [profiler]),
            "measure",
            _MOST_SECONDS if plan.search else _MOST_TO_FINISH,
            reads=folder,
        )
        alarm = start_alarm(left, late)
        try:
            found = self.pool[0].run(job, late).value.details
        except OptrouteError:
            return None
        finally:
            alarm.cancel()
        return LayerProfile(**found) if found["layers"] else None
