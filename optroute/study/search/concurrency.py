"""How many builds a device takes at once, found from how fast they finish."""

from __future__ import annotations

import math
import statistics
from collections import deque

_STEP = 1.5
_NEAR_BEST = 0.9
_POOR_SCALING = 0.5
_LEAST_BUILDS = 4
_KEPT_BUILDS = 48
_TRUSTED_WAVES = 12


class ConcurrencyLimit:
    """Climbs to the lowest limit whose throughput is near the best.

    What was measured at another limit is forgotten in time and tried again, since routes differ in their cost and one
    unlucky wave must not hold a long study back.
    """

    def __init__(self, fixed: int | None) -> None:
        self.now = fixed or 1
        self.is_fixed = fixed is not None
        self._capacity = self._ceiling = self.now
        self._seconds_alone = math.inf
        self._seconds: dict[int, deque[float]] = {}
        self._last_wave_at: dict[int, int] = {}
        self._waves = self._builds_in_wave = 0

    def start(self, first: int, capacity: int, seconds_alone: float | None) -> None:
        if not self.is_fixed:
            self.now, self._capacity, self._ceiling = min(first, capacity), capacity, capacity
            self._seconds_alone = seconds_alone or math.inf

    def finished(self, seconds: float, limit: int) -> None:
        """Learn from a build that started at that limit."""
        if self.is_fixed or limit != self.now:
            return
        self._seconds.setdefault(limit, deque(maxlen=_KEPT_BUILDS)).append(max(seconds, 1e-3))
        self._builds_in_wave += 1
        if self._builds_in_wave >= max(_LEAST_BUILDS, limit):
            self._waves += 1
            self._last_wave_at[limit] = self._waves
            self._move_to(self._next())

    def overloaded(self, builds: int) -> None:
        """So many builds at once stalled or ran out of memory."""
        if not self.is_fixed:
            self._ceiling = max(1, min(self._ceiling, builds // 2))
            self._move_to(min(self.now, self._ceiling))

    def restore(self, builds: int) -> None:
        """The route that failed among so many builds fails alone too, so they were not the cause."""
        if not self.is_fixed:
            self._ceiling = self._capacity
            self._move_to(min(max(self.now, builds), self._capacity))

    def _next(self) -> int:
        rates = {
            limit: limit / statistics.geometric_mean(self._seconds[limit])
            for limit, wave in self._last_wave_at.items()
            if self._waves - wave < _TRUSTED_WAVES and limit <= self._ceiling
        }
        best = min(limit for limit, rate in rates.items() if rate >= _NEAR_BEST * max(rates.values()))
        scales_poorly = rates[best] * self._seconds_alone < _POOR_SCALING * best
        if best == min(rates) and best > 1 and (scales_poorly or len(rates) > 1):
            return min(math.ceil(best / _STEP), best - 1)
        return min(math.ceil(best * _STEP), self._ceiling) if best == max(rates) else best

    def _move_to(self, limit: int) -> None:
        if self._waves - self._last_wave_at.get(limit, 0) >= _TRUSTED_WAVES:
            self._seconds.pop(limit, None)
            self._last_wave_at.pop(limit, None)
        self.now, self._builds_in_wave = limit, 0
