"""One device in the search: how many builds it takes at once, and how its speed drifts."""

from __future__ import annotations

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence

from optroute.workers.device import Device

_FIRST_WIDTH = 6
_WORTH_WIDENING = 1.1
_RETIMINGS_KEPT = 3
_RETIME_SECONDS = 30.0
_RETIME_SHARE = 0.04


class Width:
    """Widens by half while that pays in finished trials a second, and steps back once it does not."""

    def __init__(self, fixed: int | None) -> None:
        self.now = fixed or 1
        self._fixed = fixed is not None
        self._ceiling = math.inf
        self._narrower: tuple[int, float] | None = None
        self._seconds: list[float] = []

    def open_up(self, capacity: int) -> None:
        if not self._fixed:
            self.now = min(capacity, _FIRST_WIDTH)

    def finished(self, seconds: float, capacity: int) -> None:
        """Learn from a trial that took so much wall time at the present width."""
        self._seconds.append(seconds)
        if self._fixed or len(self._seconds) < max(6, 2 * self.now):
            return
        throughput = self.now / max(statistics.median(self._seconds), 1e-9)
        if self._narrower and throughput < self._narrower[1] * _WORTH_WIDENING:
            self._ceiling = self._narrower[0]
        wider = int(min(math.ceil(1.5 * self.now), capacity, self._ceiling))
        self._narrower = (self.now, throughput) if wider > self.now else None
        self.now, self._seconds = wider, []

    def crowded(self, builds: int) -> None:
        """So many builds at once stalled or ran out of memory."""
        if not self._fixed:
            self._ceiling = self.now = max(1, min(self.now, builds // 2))
            self._narrower, self._seconds = None, []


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


class Lane:
    def __init__(self, device: Device, jobs: int | None) -> None:
        self.device = device
        self.width = Width(jobs)
        self.drift = Drift()
        self.finished_builds = 0
