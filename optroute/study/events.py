"""How a study tells of its progress."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optroute.objective import Objective
from optroute.study.trial import Trial


@dataclass(frozen=True)
class Status:
    phase: str
    spent: float
    budget: float | None
    trials: int
    trial_limit: int | None
    failures: dict[str, int]
    running: int
    best: Trial | None
    gain: float | None
    """The best trial against the default, unconfirmed."""


class Listener:
    """This one writes to the `optroute` logger. The command line has its own."""

    _log = logging.getLogger("optroute")

    def note(self, text: str) -> None:
        self._log.info("%s", text)

    def warn(self, text: str) -> None:
        self._log.warning("%s", text)

    def trial(self, trial: Trial) -> None:
        self._log.debug("%r", trial)

    def retracted(self, trials: Sequence[Trial]) -> None:
        """These failures were the machine's, and are about to leave the study. Their numbers may be used again."""
        numbers = ", ".join(str(trial.number) for trial in trials)
        self.note(
            f"These trials failed through a fault of the machine, so their routes will be tried again: {numbers}."
        )

    def built(self, trial: Trial, folder: Path, details: dict[str, Any]) -> None:
        """A trial's build, passed or not, while its folder still exists."""

    def follow(self, status: Callable[[], Status], objective: Objective) -> None:
        """Receive a function that gives the study's status, and may be called from any thread."""


@dataclass
class Reporter:
    """A run's listener, with what the run has told it so far."""

    listener: Listener
    phase: str = "searching"
    running: int = 0
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Tell the user once, and keep it for the record."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.listener.warn(text)
