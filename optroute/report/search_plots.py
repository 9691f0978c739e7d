"""Plots of the search. They need no verdict, so they work on a running study."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from optroute.report.canvas import absent, canvas, label_rows, legend, rows, scale_to_values, time_unit
from optroute.report.colours import AMBER, BLUE, GREEN, GREY, INK, PALE, RED
from optroute.report.view import Source, View
from optroute.report.wording import shortened, upright
from optroute.study import ranking
from optroute.study.ledger import seconds_by_use
from optroute.study.trial import count_failures
from optroute.units import format_duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from optroute.report.chart import Chart

_MOST_VECTOR_POINTS = 400
_MOST_EFFECTS = 10
_LONGEST_CHANGE = 56
_LABEL_ROOM = 0.09


def plot_progress(study: Source) -> Chart:
    """Each trial, and the best so far, against the GPU time spent."""
    view = View.of(study)
    if not (passed := ranking.eligible(view.trials)):
        return absent("No trial has passed.")
    size, unit = time_unit(view.spent)
    sign = view.objective.goals[0].sign
    times, costs = np.array([(trial.spent / size, trial.costs[0]) for trial in passed]).T
    best, end = np.minimum.accumulate(costs), view.trials[-1].spent / size
    steps = np.flatnonzero(np.append(True, best[1:] < best[:-1]))
    # A few very slow routes must not flatten the gain.
    ceiling = costs[0] + max(1.5 * (costs[0] - best[-1]), 0.3 * abs(costs[0]))
    shown = costs <= ceiling
    with canvas() as (chart, axes):
        axes.plot(times[shown], sign * costs[shown], label="trial", **_dots(len(costs)))
        if not shown.all():
            beyond, style = times[~shown], _dots(len(costs), "^" if sign > 0 else "v")
            axes.plot(beyond, np.full(len(beyond), sign * ceiling), label="off scale", **style)
        line = np.append(times[steps], end), sign * np.append(best[steps], best[-1])
        axes.step(*line, where="post", color=GREEN, lw=2.2, label="best")
        if view.default and not view.default.failure:
            axes.axhline(sign * view.default.costs[0], color=INK, lw=1, ls="--", label="default")
        if failed := [trial.spent / size for trial in view.trials if trial.failure]:
            marks: dict[str, Any] = {
                "transform": axes.get_xaxis_transform(),
                "rasterized": len(failed) > _MOST_VECTOR_POINTS,
            }
            axes.plot(failed, [0.025] * len(failed), "|", color=RED, alpha=0.7, label="failed", **marks)
        scale_to_values(axes, "y", sign * np.minimum(costs, ceiling))
        axes.margins(y=0.1)
        axes.set(xlabel=f"{view.time_name} ({unit})", ylabel=upright(view.goal_label()))
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=6)
        axes.grid(axis="y")
        legend(chart, 5)
        return chart


def plot_knobs(study: Source) -> Chart:
    """The changes that mattered most, each as a speed-up over its knob's default, with a 95% interval."""
    view = View.of(study)
    if not (effects := view.importance.effects[:_MOST_EFFECTS]):
        if view.record and view.record.verdict == "faster":
            return absent("The gain is confirmed, but the search has too few trials to say what each change gives.")
        return absent("No knob has shown an effect beyond noise.")
    with rows([""] * len(effects), 0.42) as (chart, axes):
        axes.axvline(1, color=INK, lw=1, ls="--")
        axes.grid(axis="y")
        axes.set_ylim(len(effects) - 0.6, -0.75)
        for row, effect in enumerate(effects):
            # Knobs have long names, so each gets the whole width, above its interval.
            name = shortened(f"{effect.knob}={effect.value}", _LONGEST_CHANGE)
            label = axes.text(0, row - 0.28, name, size=10, transform=axes.get_yaxis_transform(), in_layout=False)
            label.set_bbox({"color": "white", "pad": 0.5})
            colour = GREEN if effect.gain > 1 else RED
            axes.plot([effect.low, effect.high], [row, row], color=colour, lw=5, alpha=0.3, solid_capstyle="round")
            axes.plot(effect.gain, row, "o", color=colour)
        scale_to_values(axes, "x", [1, *(bound for effect in effects for bound in (effect.low, effect.high))])
        label_rows(axes, [f"{effect.gain:.3f}×" for effect in effects])
        axes.set_xlabel("Speed-up")
        return chart


def plot_failures(study: Source) -> Chart:
    """How many trials failed, by cause."""
    view = View.of(study)
    if not (causes := Counter(count_failures(view.trials)).most_common()):
        return absent("No trial failed.")
    with rows([cause for cause, _ in causes]) as (chart, axes):
        axes.barh(range(len(causes)), [count for _, count in causes], 0.6, color=RED)
        label_rows(axes, [f"{count:,} ({count / len(view.trials):.0%})" for _, count in causes])
        axes.locator_params(axis="x", integer=True)
        axes.set_xlabel("Trials")
        return chart


def plot_budget(study: Source) -> Chart:
    """Where the GPU time went."""
    view = View.of(study)
    parts = {name: seconds for name, seconds in time_by_purpose(view).items() if seconds > 0}
    if not parts:
        return absent("No time has been spent.")
    colours = {
        "building": BLUE,
        "checking": AMBER,
        "timing": AMBER,
        "confirming": GREEN,
        "unspent": PALE,
    }
    size, unit = time_unit(max(parts.values()))
    with rows(list(parts)) as (chart, axes):
        lengths = [seconds / size for seconds in parts.values()]
        axes.barh(range(len(parts)), lengths, 0.6, color=[colours.get(name, GREY) for name in parts])
        label_rows(axes, [format_duration(seconds) for seconds in parts.values()])
        axes.set_xlabel(f"{view.time_name} ({unit})")
        return chart


def time_by_purpose(view: View) -> dict[str, float]:
    """The parts add up to the budget, or to what was spent if that is more."""
    state = view.state or {"seconds_by_use": view.record and view.record.study.seconds_by_use}
    return {**seconds_by_use(state, view.trials, view.spent), "unspent": max(0.0, (view.budget or 0) - view.spent)}


def plot_front(study: Source) -> Chart:
    """The first two objectives against each other, and the trials that no other beats on every objective."""
    view = View.of(study)
    if len(view.objective.goals) < 2:
        return absent("With one objective there is no Pareto front.")
    if not (passed := ranking.eligible(view.trials)):
        return absent("No trial has passed.")
    front, signs = ranking.front(passed), [goal.sign for goal in view.objective.goals[:2]]
    points, edge = (np.array([trial.costs[:2] for trial in trials]) * signs for trials in (passed, front))
    # The view closes in on the front and the default, which the worst routes would squeeze into a corner.
    anchors = np.vstack([edge, points[:1]]) if passed[0] is view.default else edge
    room = np.maximum(np.ptp(anchors, axis=0), 0.02 * abs(anchors).max(axis=0))
    near = points[((points >= anchors.min(axis=0) - room) & (points <= anchors.max(axis=0) + room)).all(axis=1)]
    with canvas(3.6) as (chart, axes):
        label = "trial" if len(near) == len(points) else f"trial ({len(points) - len(near):,} off scale)"
        axes.plot(*near.T, label=label, **_dots(len(near)))
        line = "-" if len(view.objective.goals) == 2 else "none"
        axes.plot(*edge.T, "o", ls=line, drawstyle="steps-post", color=GREEN, lw=1.5, ms=5, label="Pareto front")
        if view.default and not view.default.failure:
            axes.plot(*points[0], "D", color=INK, ms=6, label="default")
        scale_to_values(axes, "x", near[:, 0])
        scale_to_values(axes, "y", near[:, 1])
        axes.margins(0.1)
        axes.set(xlabel=shortened(view.goal_label(0), 40), ylabel=upright(view.goal_label(1)))
        _number_points(axes, edge, [trial.number for trial in front])
        axes.grid()
        legend(chart)
        return chart


def _number_points(axes: Axes, points: np.ndarray, numbers: list[int]) -> None:
    """Write each trial's number beside its point, where there is room."""
    axes.autoscale_view()
    taken: list[np.ndarray] = []
    for point, place, number in zip(
        points, (axes.transScale + axes.transLimits).transform(points), numbers, strict=True
    ):
        if all(abs(place - other).max() > _LABEL_ROOM for other in taken):
            axes.annotate(str(number), point, (-4, -11), textcoords="offset points", size=9, ha="right")
            taken.append(place)


def _dots(count: int, marker: str = "o") -> dict[str, Any]:
    """The style of that many trials. Thousands of vector marks would make the page slow."""
    many = count > _MOST_VECTOR_POINTS
    return {
        "marker": marker,
        "ls": "",
        "color": GREY,
        "ms": 2.5 if many else 5,
        "mew": 0,
        "alpha": 0.5,
        "rasterized": many,
    }
