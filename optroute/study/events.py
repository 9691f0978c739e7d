"""How a study tells of its progress."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from optroute.objective import Objective, goal_figures
from optroute.progress import Step
from optroute.study.trial import Trial
from optroute.text import counted, failures_text
from optroute.units import format_duration

SECONDS_BETWEEN_LINES = 30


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

    def summary(self, objective: Objective) -> str:
        spent = format_duration(self.spent) + (f" of {format_duration(self.budget)}" if self.budget else "")
        parts = [f"spent {spent}", counted(self.trials, "trial"), failures_text(self.failures)]
        if self.best:
            gain = f" ({self.gain:.3f}×, unconfirmed)" if self.gain else ""
            parts.append(f"best {goal_figures(objective, self.best.values, self.best.metrics)}{gain}")
        return ", ".join(parts)


class Listener:
    """Hears of a study's progress, and writes it to the `optroute` logger. The command line has its own."""

    _log = logging.getLogger("optroute")
    _period = 0

    def note(self, text: str) -> None:
        self._log.info("%s", text)

    def warn(self, text: str) -> None:
        self._log.warning("%s", text)

    def step(self, step: Step) -> None:
        """Hear, often and from any thread, how far the set-up has got."""
        before, self._period = self._period, int(step.seconds // SECONDS_BETWEEN_LINES)
        if self._period > before:
            self.note(f"Still {step}, after {format_duration(step.seconds)}.")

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


class Follower(Listener):
    """Knows how far a run has got, for a bar that is drawn again and again."""

    def __init__(self) -> None:
        self._step = Step("setting up", 0.0)
        self._status: Callable[[], Status] | None = None
        self._objective = Objective()

    def step(self, step: Step) -> None:
        self._step = step

    def follow(self, status: Callable[[], Status], objective: Objective) -> None:
        self._objective, self._status = objective, status

    def progress(self) -> tuple[float | None, str]:
        """The share that is done, if it is known, and a line that says of what."""
        if self._status is None:
            step, text = self._step, str(self._step)
            return step.share, f"{text[0].upper()}{text[1:]}, after {format_duration(int(step.seconds))}"
        status = self._status()
        done = max(status.spent / status.budget if status.budget else 0, status.trials / (status.trial_limit or 1e18))
        building = f", {status.running} in progress" if status.running else ""
        return min(1, done), f"{status.phase.value}: {status.summary(self._objective)}{building}"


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
