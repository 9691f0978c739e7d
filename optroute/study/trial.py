"""One finished trial."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from optroute.space import Key, Space, Value


@dataclass(frozen=True, repr=False)
class Trial:
    number: int
    space: Space = field(compare=False)
    key: Key
    values: tuple[float, ...] = ()
    """Each objective as it was measured. Empty if the route failed."""
    costs: tuple[float, ...] = ()
    """The same with lower always better, and with the drift of the device taken out."""
    failure: str | None = None
    message: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    accuracy: dict[str, Any] | None = None
    build_seconds: float = 0.0
    measure_seconds: float = 0.0
    spent: float = 0.0
    """The study's spent budget when the trial ended."""
    device: str = ""
    fingerprint: str | None = None
    same_as: int | None = None
    """The earlier trial that built the same thing, and whose result this one took."""
    cached: bool = False
    """Whether a timing cache may have shortened its build."""
    in_used_worker: bool = False
    """Whether its builder had built before."""

    @property
    def route(self) -> dict[str, Value]:
        return self.space.decode(self.key)

    @property
    def changes(self) -> dict[str, Value]:
        return self.space.changes(self.key)

    @property
    def value(self) -> float | None:
        return self.values[0] if self.values else None

    @property
    def seconds(self) -> float:
        return self.build_seconds + self.measure_seconds

    def __repr__(self) -> str:
        outcome = f"failure={self.failure!r}" if self.failure else f"value={self.value!r}"
        return f"Trial(number={self.number}, {outcome}, changes={self.changes})"


def count_failures(trials: Iterable[Trial]) -> dict[str, int]:
    return dict(Counter(trial.failure for trial in trials if trial.failure))
