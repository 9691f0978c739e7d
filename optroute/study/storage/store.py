"""What a study remembers, here in memory only."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from optroute.objective import Objective
from optroute.space import Space
from optroute.study.trial import Trial


@dataclass(frozen=True)
class Header:
    """What never changes in a study."""

    space: Space
    objective: Objective
    backend: str
    identity: dict[str, str] = field(default_factory=dict)


class Store:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.trials: list[Trial] = []
        self.state: dict[str, Any] = {}
        """Small facts that may change, such as the latest settings. Write them with `put`."""

    @property
    def space(self) -> Space:
        return self.header.space

    @property
    def default(self) -> Trial | None:
        return self.trials[0] if self.trials else None

    def next_number(self) -> int:
        return self.trials[-1].number + 1 if self.trials else 0

    def add(self, trial: Trial, log: str = "") -> None:
        self.trials.append(trial)

    def retract(self, numbers: Set[int]) -> None:
        """Forget trials whose failures turned out to be the machine's."""
        self.trials[:] = [trial for trial in self.trials if trial.number not in numbers]

    def put(self, **facts: Any) -> None:
        self.state.update(facts)

    def close(self) -> None:
        pass
