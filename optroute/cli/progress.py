"""A running study: a live line on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from optroute.cli.output import console, failures_text, say
from optroute.cli.trial_lines import TrialLines
from optroute.objective import Objective, goal_figures
from optroute.study.events import Listener, Phase, Status
from optroute.study.trial import Trial
from optroute.text import counted, printable
from optroute.units import format_duration

_TRIALS_BETWEEN_SUMMARIES = 10


class StderrListener(Listener):
    """Tells on standard error, which keeps standard output for a table or for JSON."""

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def warn(self, text: str) -> None:
        self.note(text)


class Progress(Listener):
    def __init__(self) -> None:
        self._status: Callable[[], Status] | None = None
        self._objective = Objective()
        self._lines = TrialLines()
        self._has_explained_accuracy = False

    @contextmanager
    def shown(self) -> Iterator[Progress]:
        is_live = console.is_terminal and not console.is_dumb_terminal
        with (
            Live(console=console, get_renderable=self._draw, refresh_per_second=2, transient=True)
            if is_live
            else nullcontext()
        ):
            yield self

    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        say(f"Note: {text}", "yellow")

    def trial(self, trial: Trial) -> None:
        say(self._lines.line(trial, self._objective), "dim" if trial.failure else "")
        if trial.failure == "accuracy" and trial.changes and not self._has_explained_accuracy:
            self._has_explained_accuracy = True  # The line is too short for the part that failed.
            self.note(f"In full: {printable(trial.message)}. `optroute show` lists later failures.")
        if self._status and not console.is_terminal and (trial.number + 1) % _TRIALS_BETWEEN_SUMMARIES == 0:
            say(f"So far: {self._summary(self._status())}")

    def follow(self, status: Callable[[], Status], objective: Objective) -> None:
        self._objective, self._status = objective, status

    def _draw(self) -> RenderableType:
        if self._status is None:
            return Text(Phase.SETTING_UP.value)
        status = self._status()
        done = max(status.spent / status.budget if status.budget else 0, status.trials / (status.trial_limit or 1e18))
        building = f", {status.running} in progress" if status.running else ""
        return Group(
            ProgressBar(1, min(1, done), width=60),
            Text(f"\n{status.phase.value}: {self._summary(status)}{building}"),
        )

    def _summary(self, status: Status) -> str:
        spent = format_duration(status.spent) + (f" of {format_duration(status.budget)}" if status.budget else "")
        parts = [f"spent {spent}", counted(status.trials, "trial"), failures_text(status.failures)]
        if status.best:
            gain = f" ({status.gain:.3f}×, unconfirmed)" if status.gain else ""
            parts.append(f"best {goal_figures(self._objective, status.best.values, status.best.metrics)}{gain}")
        return ", ".join(parts)
