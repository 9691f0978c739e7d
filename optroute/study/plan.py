"""Everything that one run of a study is given."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from optroute.accuracy.goal import SCORE
from optroute.backends.base import Backend
from optroute.evaluation.base import Evaluation, OwnReport
from optroute.objective import Objective
from optroute.record import Context
from optroute.space import Route, Space
from optroute.study.warm_start import WarmStart
from optroute.study.watch import WatchedFiles
from optroute.workers.device import Device

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler


@dataclass(frozen=True)
class Limits:
    """When the search ends. Times are in seconds."""

    budget: float | None = None
    trials: int | None = None
    deadline: float | None = None
    """Wall time from the start of this run."""
    trial_timeout: float | None = None
    patience: int | None = None
    target: float | None = None
    """A speed-up over the default, as the search sees it."""
    jobs: int | None = None


@dataclass(frozen=True)
class Plan:
    backend: Backend
    devices: Sequence[Device]
    space: Space
    objective: Objective
    limits: Limits
    sampler: str | BaseSampler
    seed: int | None = None
    evaluations: Sequence[Evaluation] = (OwnReport(),)
    profiler: Evaluation | None = None
    analysis: dict[str, Any] = field(default_factory=dict)
    first: Sequence[Route] = ()
    cheap: Sequence[Route] = ()
    """Routes that take a fraction of the default's time to build. They come after `first`."""
    confirm: bool = True
    min_gain: float | None = None
    """The least gain worth leaving the default for, as a share. None for the usual one."""
    search: bool = True
    """False to confirm and deliver what the study has, whatever is left of its budget."""
    pick: int | None = None
    """The one trial to confirm, such as a point of the Pareto front."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    identity: dict[str, str] = field(default_factory=dict)
    """What must be the same for the study to be resumed, by names that a user can read."""
    watched: Sequence[WatchedFiles] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    context: Context = field(default_factory=Context)
    single_build: Sequence[str] = ()
    """The command that builds one route and searches nothing, less the `--pin` of each knob."""
    started: float = field(default_factory=time.monotonic)

    @property
    def final_check_factor(self) -> float:
        """How many times as many samples a finalist's check sees as a trial's, which leaves the held-out ones."""
        samples = self.context.workload.samples if self.context.workload else {}
        if not samples.get("search"):
            return 1.0
        is_only_scored = self.context.accuracy is not None and list(self.context.accuracy.rules) == [SCORE]
        return sum(samples.values()) / samples["search"] - is_only_scored  # A score leaves the search's rows out.
