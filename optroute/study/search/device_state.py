"""One device in the search: how many builds it takes at once, and how its speed drifts."""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Sequence

from optroute.study.search.concurrency import ConcurrencyLimit
from optroute.study.storage.builds import Build
from optroute.workers.device import Device, JobKind

_ASSUMED_BUILD_BYTES = 4 * 2**30
_MOST_BUILD_SPARES = 16
MOST_MEASURE_SPARES = 4
_RETIMINGS_KEPT = 3
_RETIME_SECONDS = 30.0
_RETIME_SHARE = 0.04


class Drift:
    """How the default's cost on this device now compares with its cost in the first trial."""

    def __init__(self) -> None:
        self._ratios: deque[tuple[float, ...]] = deque(maxlen=_RETIMINGS_KEPT)
        self._due = 0.0

    @property
    def is_known(self) -> bool:
        return bool(self._ratios)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def observe(self, costs: Sequence[float], first: Sequence[float], seconds: float) -> None:
        self._ratios.append(
            tuple(now / then if now * then > 0 else 1.0 for now, then in zip(costs, first, strict=True))
        )
        self._due = time.monotonic() + max(_RETIME_SECONDS, seconds / _RETIME_SHARE)

    def scale(self, goal: int = 0) -> float:
        return statistics.median(ratios[goal] for ratios in self._ratios) if self._ratios else 1.0

    def removed_from(self, costs: Sequence[float]) -> tuple[float, ...]:
        return tuple(cost / self.scale(goal) for goal, cost in enumerate(costs))


class DeviceState:
    def __init__(self, device: Device, jobs: int | None = None, initial_concurrency: int | None = None) -> None:
        self.device = device
        self._most_at_first = initial_concurrency
        self.concurrency = ConcurrencyLimit(jobs)
        self.drift = Drift()
        self.finished_builds = 0
        self._bytes_per_build = _ASSUMED_BUILD_BYTES

    def start(self, baseline: Build | None) -> None:
        """Choose the first concurrency from what the default's solitary build needed."""
        self._bytes_per_build = baseline.peak_memory if baseline else self._bytes_per_build
        first = self._initial_limit(max(1, round(baseline.cores)) if baseline else 1)
        if baseline and self.device.pauses_builds and baseline.cores < 1:
            # For the rest of its time a build waited for the GPU. More than would fill the GPU all end late.
            first = min(first, max(2, int(1 / (1 - baseline.cores))))
        self.concurrency.start(
            first, self.device.capacity(self._bytes_per_build), baseline.seconds if baseline else None
        )

    def spares(self, is_open: bool, keeps_builders: bool = False) -> dict[JobKind, int]:
        """A wave of builds ends together, so each needs a successor that has warmed up, as far as memory allows.

        A kept builder is its own successor, and needs no further memory.
        """
        concurrency = self.concurrency.now if is_open or self.concurrency.is_fixed else self._initial_limit(1)
        room = self.device.capacity(self._bytes_per_build, cores_per_build=0) - (concurrency if is_open else 1)
        return {
            "build": concurrency if keeps_builders and is_open else max(0, min(concurrency, room, _MOST_BUILD_SPARES)),
            "measure": min(concurrency, MOST_MEASURE_SPARES),
        }

    def _initial_limit(self, cores_per_build: int) -> int:
        concurrency = self.device.capacity(self._bytes_per_build, cores_per_build)
        return min(concurrency, self._most_at_first or concurrency)
