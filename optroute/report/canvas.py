"""The look that all plots share. Matplotlib is imported only when one is drawn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from optroute.report.colours import GREY, INK, PALE
from optroute.report.wording import number, shortened

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from optroute.report.chart import Chart


_WIDTH = 5.0
_LONGEST_LABEL = 26
_STYLE: dict[Any, Any] = {
    "font.size": 11,
    "text.color": INK,
    "text.parse_math": False,  # A knob may have dollar signs in its name.
    "axes.labelcolor": "#566270",
    "axes.edgecolor": PALE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": PALE,
    "xtick.labelcolor": "#566270",
    "ytick.labelcolor": "#566270",
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
}


@contextmanager
def canvas(height: float = 3.1) -> Iterator[tuple[Chart, Axes]]:
    import matplotlib.style

    from optroute.report.chart import Chart

    with matplotlib.style.context(["default", _STYLE]):
        chart = Chart(figsize=(_WIDTH, height), layout="constrained")
        yield chart, chart.add_subplot()


@contextmanager
def rows(labels: Sequence[str], each: float = 0.34, besides: float = 0.8) -> Iterator[tuple[Chart, Axes]]:
    """A chart with one labelled row for each thing, the first at the top."""
    with canvas(besides + each * len(labels)) as (chart, axes):
        axes.set_yticks(range(len(labels)), [shortened(label, _LONGEST_LABEL) for label in labels], color=INK)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(axis="x")
        axes.locator_params(axis="x", nbins=4)
        yield chart, axes


def label_rows(axes: Axes, texts: Sequence[str]) -> None:
    """A figure at the right of each row."""
    for row, text in enumerate(texts):
        axes.text(1.03, row, text, transform=axes.get_yaxis_transform(), va="center")


def absent(reason: str) -> Chart:
    with canvas(0.5) as (chart, axes):
        axes.set_axis_off()
        chart.text(0.01, 0.5, reason, color=GREY, fontsize=10, va="center")
        chart.absent = reason
        return chart


def legend(chart: Chart, columns: int = 4) -> None:
    chart.legend(loc="outside upper center", ncols=columns)


def scale_to_values(axes: Axes, which: str, values: Sequence[float] | np.ndarray) -> None:
    """Logarithmic where a few slow routes would squash the rest."""
    from matplotlib.ticker import LogLocator, NullLocator

    axis = axes.xaxis if which == "x" else axes.yaxis
    if min(values) > 0 and (spread := max(values) / min(values)) > 5:
        axes.set(**{f"{which}scale": "log"})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if spread < 200 else (1,)))
        axis.set_minor_locator(NullLocator())
    else:
        axes.locator_params(axis=which, nbins=4 if which == "x" else 6)  # type: ignore[arg-type]
    axis.set_major_formatter(lambda value, _: number(value, 6))


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit in which to show that much time: its seconds and its name."""
    return (3600, "hours") if seconds > 3 * 3600 else (60, "minutes") if seconds > 180 else (1, "seconds")
