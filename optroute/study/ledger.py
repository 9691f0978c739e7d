"""Where a study's time went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from optroute.study.meter import Meter
from optroute.study.storage.store import Store
from optroute.study.trial import Trial

USES = ("set-up", "building", "checking", "timing", "confirming", "idle")
_SAVE_SECONDS = 5.0


class Ledger:
    """Divides the spent budget among `USES`, over all runs of a study."""

    def __init__(self, store: Store, meter: Meter, spent_before: float) -> None:
        self._store, self._meter = store, meter
        self._seconds = seconds_by_use(store.state, store.trials, spent_before)
        self._charged = self._saved = spent_before

    def charge(self, use: str) -> None:
        """All the time since the last charge went to this."""
        self.charge_by_weight({use: 1.0})

    def charge_by_weight(self, weights: Mapping[str, float]) -> float:
        """Share out the time since the last charge by weights that add up to 1, and give that time."""
        before, self._charged = self._charged, self._meter.spent()
        for use, weight in weights.items():
            self._seconds[use] += weight * (self._charged - before)
        if self._charged - self._saved > _SAVE_SECONDS:
            self.save()
        return self._charged - before

    def move_to_checking(self, seconds: float) -> None:
        """A job that checks and times counts as timing until its end tells the two apart."""
        self._seconds["timing"] -= seconds
        self._seconds["checking"] += seconds

    def save(self) -> None:
        self._saved = self._charged
        self._store.put(seconds_by_use=dict(self._seconds))


def seconds_by_use(state: Mapping[str, Any], trials: Sequence[Trial], spent: float) -> dict[str, float]:
    """They add up to `spent`. What a killed run had not written down counts as idle."""
    known = state.get("seconds_by_use") or _estimated(trials, spent)
    seconds = {use: max(0.0, known.get(use, 0.0)) for use in USES}
    seconds["idle"] += max(0.0, spent - sum(seconds.values()))
    return seconds


def _estimated(trials: Sequence[Trial], spent: float) -> dict[str, float]:
    """For a study that kept no ledger. Trials that overlap share the time, and checks count as timing."""
    if not trials:
        return {}
    ended = min(trials[-1].spent, spent)
    set_up = min(max(0.0, trials[0].spent - trials[0].seconds), ended)
    building, timing = sum(trial.build_seconds for trial in trials), sum(trial.measure_seconds for trial in trials)
    scale = min(1.0, (ended - set_up) / max(building + timing, 1e-9))
    return {"set-up": set_up, "building": scale * building, "timing": scale * timing, "confirming": spent - ended}
