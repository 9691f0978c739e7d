"""Where the default's and the winner's time goes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from optroute.report.canvas import absent, legend, rows
from optroute.report.colours import GREEN, PALE
from optroute.report.view import Source, View
from optroute.report.wording import number
from optroute.study.time_by_layer import TimeByLayer

if TYPE_CHECKING:
    from optroute.report.chart import Chart

_MOST_KINDS = 8


def plot_layers(study: Source) -> Chart:
    """The time of each kind of layer under the runtime's profiler, at the heaviest shape."""
    if not (times := TimeByLayer.of(View.of(study).record)):
        return absent("No model has been profiled.")
    kinds = times.by_kind(_MOST_KINDS)
    with rows(list(kinds), 0.45, 1.1) as (chart, axes):
        for order, name in enumerate(times.profiles):
            places = np.arange(len(kinds)) + 0.38 * (order - (len(times.profiles) - 1) / 2)
            widths = [each[name] for each in kinds.values()]
            bars = axes.barh(places, widths, 0.34, color=PALE if name == "default" else GREEN, label=name)
            axes.bar_label(bars, [number(width, 3) for width in widths], padding=3, size=9)
        axes.margins(x=0.18)
        axes.set_xlabel("ms under the profiler")
        legend(chart)
        return chart
