"""How a study tells of its progress."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from optroute.objective import Objective
from optroute.study.trial import Trial


class Phase(Enum):
    """A run sets up, searches and confirms. It searches again in any time that the confirmation leaves."""

    SETTING_UP = "Setting up"
    SEARCHING = "Searching"
    CONFIRMING = "Confirming"


@dataclass(frozen=True)
class Status:
    phase: Phase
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
    """Hears of a study's progress, and writes it to the `optroute` logger. The command line has its own."""

    _log = logging.getLogger("optroute")

    def note(self, text: str) -> None:
        self._log.info("%s", text)

    def warn(self, text: str) -> None:
        self._log.warning("%s", text)

    def trial(self, trial: Trial) -> None:
        self._log.debug("%r", trial)

    def retracted(self, trials: Sequence[Trial]) -> None:
        """Hear of failures that were the machine's and will leave the study. Their numbers may be used again."""
        numbers = ", ".join(str(trial.number) for trial in trials)
        self.note(
            f"These trials failed through a fault of the machine, so their routes will be tried again: {numbers}."
        )

    def built(self, trial: Trial, folder: Path, details: dict[str, Any]) -> None:
        """Hear of a trial's build, passed or not, while its folder still exists."""

    def follow(self, status: Callable[[], Status], objective: Objective) -> None:
        """Receive a function that gives the study's status, and may be called from any thread."""


@dataclass
class Reporter:
    """A run's listener, with what the run has told it so far."""

    listener: Listener
    phase: Phase = Phase.SETTING_UP
    running: int = 0
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Tell the user once, and keep it for the record."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.listener.warn(text)
