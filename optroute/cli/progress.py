"""A running study: a live line on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from optroute.cli.output import console, say
from optroute.cli.trial_lines import TrialLines
from optroute.progress import Step
from optroute.study.events import Follower, Listener
from optroute.study.trial import Trial
from optroute.text import printable

_TRIALS_BETWEEN_SUMMARIES = 10


class _Bar(Follower):
    _console = console
    _is_live = False

    @contextmanager
    def shown(self) -> Iterator[Listener]:
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._console.is_interactive = self._is_live  # Rich decided it before --json turned to standard error.
        with (
            Live(console=self._console, get_renderable=self._draw, refresh_per_second=2, transient=True)
            if self._is_live
            else nullcontext()
        ):
            yield self

    def step(self, step: Step) -> None:
        (Follower if self._is_live else Listener).step(self, step)

    def _draw(self) -> RenderableType:
        share, text = self.progress()
        return Group(ProgressBar(1, share or 0, width=60, pulse=share is None), Text(f"\n{printable(text)}"))


class StderrListener(_Bar):
    """Tells on standard error, which keeps standard output for a table or for JSON."""

    _console = Console(stderr=True)

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def warn(self, text: str) -> None:
        self.note(text)


class Progress(_Bar):
    def __init__(self) -> None:
        super().__init__()
        self._lines = TrialLines()
        self._has_explained_accuracy = False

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
            say(f"So far: {self._status().summary(self._objective)}")
