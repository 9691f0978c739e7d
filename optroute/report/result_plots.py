"""Plots of the evidence for the verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from optroute.record import MeasuredRoute, ShapeTiming
from optroute.report.canvas import absent, canvas, label_rows, legend, rows, scale_to_values
from optroute.report.colours import GREEN, GREY, INK, PALE, RED
from optroute.report.view import Source, View
from optroute.report.wording import number, upright
from optroute.study import ranking

if TYPE_CHECKING:
    from optroute.report.chart import Chart

_UNCONFIRMED = "Nothing has been confirmed yet."
_MOST_ROWS = 12
_FURTHEST = 1.5


def plot_distributions(study: Source) -> Chart:
    """The confirmation's fresh timings of the default and of the best finalist, joined in their pairs."""
    view = View.of(study)
    if not view.record:
        return absent(_UNCONFIRMED)
    confirmation = view.record.confirmation
    if not confirmation.challenger:
        return absent("No finalist was timed against the default.")
    arms = np.array([confirmation.default, confirmation.challenger.values], dtype=float)
    names = "default", "winner" if view.record.verdict == "faster" else "best finalist"
    places = np.arange(2)[:, None] + np.linspace(-0.13, 0.13, arms.shape[1] + 2)[1:-1]
    with canvas() as (chart, axes):
        axes.plot(places, arms, color=PALE, lw=0.7, alpha=0.7)
        for at, colour in enumerate((GREY, GREEN)):
            median, side = float(np.median(arms[at])), 1 if at else -1
            axes.bar(at, np.ptp(arms[at]), 0.34, arms[at].min(), color=colour, alpha=0.13)
            axes.plot([at - 0.17, at + 0.17], [median] * 2, color=colour, lw=2)
            axes.plot(places[at], arms[at], "o", color=colour, ms=5, mew=0, alpha=0.85)
            axes.text(
                at + 0.21 * side, median, number(median), ha="left" if at else "right", va="center", weight="bold"
            )
        axes.set_xticks([0, 1], names, color=INK)
        axes.use_sticky_edges = False
        axes.margins(y=0.1)
        scale_to_values(axes, "y", arms.ravel())
        axes.set(xlim=(-0.7, 1.7), ylabel=upright(view.goal_label(view.confirmed_goal)))
        axes.grid(axis="y")
        return chart


def plot_shapes(study: Source) -> Chart:
    """The default's and the winner's latency at each shape, with whiskers from the 10th to the 90th percentile."""
    view = View.of(study)
    if not view.record:
        return absent(_UNCONFIRMED)
    if not (timed := shape_timings(view)):
        return absent("This study has no timings by shape.")
    first = next(iter(timed.values()))
    shown = sorted(sorted(range(len(first)), key=lambda at: -first[at].weight)[:_MOST_ROWS])
    with rows([first[at].label for at in shown], 0.55, 1.1) as (chart, axes):
        for order, (name, shapes) in enumerate(timed.items()):
            latency, low, high = np.array([(shapes[at].latency, shapes[at].p10, shapes[at].p90) for at in shown]).T
            places = np.arange(len(shown)) + 0.34 * (order - (len(timed) - 1) / 2)
            axes.barh(places, latency, 0.3, color=PALE if name == "default" else GREEN, label=name)
            axes.hlines(places, low, high, color=INK, lw=1)
        if len(timed) == 2:
            label_rows(axes, [f"{first[at].latency / timed['winner'][at].latency:.2f}×" for at in shown])
        axes.set_xlabel(f"{view.context.method.statistic if view.context.method else ''} latency (ms)".strip())
        legend(chart)
        return chart


def plot_accuracy(study: Source) -> Chart:
    """Each output's worst error, or a score's drop, as a share of its threshold.

    Before a verdict, the search's best trial stands in.
    """
    checks = accuracy_checks(View.of(study))
    if not checks:
        return absent("No error was measured against a threshold.")
    worst: dict[str, float] = {}
    for outputs in checks.values():
        worst |= {name: max(worst.get(name, 0.0), _share(check)) for name, check in outputs.items()}
    names = sorted(worst, key=lambda name: -worst[name])[:_MOST_ROWS]
    with rows(names, 0.55, 1.1) as (chart, axes):
        for order, (who, outputs) in enumerate(checks.items()):
            places = np.arange(len(names)) + 0.34 * (order - (len(checks) - 1) / 2)
            shares = np.array([_share(outputs[name]) if name in outputs else np.nan for name in names])
            colour = PALE if who == "default" else GREEN
            bars = axes.barh(places, np.minimum(shares, _FURTHEST), 0.3, color=colour, label=who)
            axes.bar_label(bars, list(map(_percent, shares)), padding=3, size=9)
        axes.axvline(1, color=RED, lw=1.2, ls="--", label="threshold")
        axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
        axes.set(xlim=(0, 1.25 * np.clip(max(worst.values()), 0.9, _FURTHEST)), xlabel="Error / threshold")
        legend(chart)
        return chart


def candidates(view: View) -> dict[str, MeasuredRoute]:
    """The record's default and winner, of which there may be both, one or none."""
    if not (record := view.record):
        return {}
    both = {"default": record.default, "winner": None if record.verdict == "no-gain" else record.winner}
    return {name: measured for name, measured in both.items() if measured}


def shape_timings(view: View) -> dict[str, list[ShapeTiming]]:
    return {name: each.timing.shapes for name, each in candidates(view).items() if each.timing.shapes}


def accuracy_checks(view: View) -> dict[str, dict[str, dict[str, Any]]]:
    """Each output's check, for the default and for the winner."""
    best = None if view.record else ranking.best(view.trials)
    default = (view.record.default_failure if view.record else None) or view.default
    reports = {
        "default": default.accuracy if default else None,
        **({"best trial": best.accuracy} if best and best is not view.default else {}),
        **{name: each.accuracy for name, each in candidates(view).items()},
    }
    return {name: report["outputs"] for name, report in reports.items() if report and report.get("outputs")}


def _share(check: dict[str, Any]) -> float:
    error, threshold = check["error"], check["threshold"]
    return np.inf if error is None else 0.0 if error <= 0 else error / threshold if threshold else np.inf


def _percent(share: float) -> str:
    return "fails" if share > 100 else "<0.1%" if 0 < share < 0.001 else f"{100 * share:.{int(0 < share < 0.1)}f}%"
