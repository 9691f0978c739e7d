"""The plot of a study that timed under load."""

from __future__ import annotations

from typing import TYPE_CHECKING

from optroute.backends.serving import batch_of, streams_of
from optroute.objective import ITEMS, STATISTICS
from optroute.report.canvas import absent, canvas, legend, scale_to_values
from optroute.report.colours import GREEN, INK, PALE, RED
from optroute.report.result_plots import candidates
from optroute.report.view import Source, View
from optroute.space import Route
from optroute.study.trial import Trial

if TYPE_CHECKING:
    from optroute.report.chart import Chart


def plot_serving(study: Source) -> Chart:
    """Items a second against a request's p99, or against the statistic that a limit bounds, with that bound.

    Each pair of batch size and streams is marked at its fastest trial.
    """
    view = View.of(study)
    if not (timed := [trial for trial in view.trials if ITEMS in trial.metrics]):
        return absent("No trial was timed under load.")
    bound = next((limit for limit in view.objective.limits if limit.metric in {"latency", *STATISTICS}), None)
    metric = bound.metric if bound else "p99"

    def point(metrics: dict[str, float]) -> tuple[float, float]:
        return metrics[metric], metrics[ITEMS]

    fastest: dict[str, Trial] = {_pair(t.route): t for t in sorted(timed, key=lambda trial: trial.metrics[ITEMS])}
    with canvas(3.8) as (chart, axes):
        latencies, rates = zip(*(point(trial.metrics) for trial in timed), strict=True)
        axes.plot(latencies, rates, "o", color=PALE, ms=5, mew=0, label="trial")
        for pair, trial in fastest.items():
            axes.annotate(pair, point(trial.metrics), (0, 4), textcoords="offset points", ha="center", size=8)
        for name, each in candidates(view).items():
            axes.plot(*point(each.metrics), "D", color=INK if name == "default" else GREEN, ms=6, label=name)
        if bound:
            axes.axvline(bound.bound, color=RED, lw=1.2, ls="--", label="bound")
        scale_to_values(axes, "x", latencies)
        scale_to_values(axes, "y", rates)
        axes.margins(0.1)
        axes.set(xlabel=f"{view.context.label(metric)} (ms)", ylabel="Items a second")
        axes.grid()
        legend(chart)
        return chart


def _pair(route: Route) -> str:
    return "×".join(str(count) for count in (batch_of(route), streams_of(route)) if count)
