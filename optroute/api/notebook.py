"""A study's progress in a notebook: one output that is updated in place."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

from optroute.progress import repeating
from optroute.study.events import Follower, Listener
from optroute.text import printable

# A notebook reads dollar signs as mathematics anywhere but in a <pre>.
_LINE = '<pre style="white-space: pre-wrap; margin: 0{}">{}</pre>'
_WARNING = "; font-weight: bold"


class _Display(Follower):
    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        super().__init__()
        self._lines: list[tuple[str, str]] = []
        self._drawn: dict[str, str] = {}
        self._handle = DisplayHandle()
        self.has_ended = False

    def note(self, text: str) -> None:
        self._lines.append(("", printable(text)))

    def warn(self, text: str) -> None:
        self._lines.append((_WARNING, f"Note: {printable(text)}"))

    def draw(self) -> None:
        share, text = self.progress()
        lines, bar = [*self._lines], ""
        if not self.has_ended:
            lines.append(("", printable(text)))
            bar = "<progress></progress>" if share is None else f'<progress value="{share:.3f}"></progress>'
        elif self._status:
            lines.append(("", f"The run has ended: {printable(self._status().summary(self._objective))}."))
        bundle = {
            "text/plain": "\n".join(line for _, line in lines),
            "text/html": "".join(_LINE.format(style, escape(line)) for style, line in lines) + bar,
        }
        if bundle != self._drawn:
            (self._handle.update if self._drawn else self._handle.display)(bundle, raw=True)
            self._drawn = bundle


@contextmanager
def listening() -> Iterator[Listener]:
    """A display in a notebook's kernel, and the logger anywhere else."""
    ipython = sys.modules.get("IPython")
    if not ipython or not hasattr(ipython.get_ipython(), "kernel"):
        yield Listener()
        return
    display = _Display()
    with repeating(display.draw):
        try:
            yield display
        finally:
            display.has_ended = True
