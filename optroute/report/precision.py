"""What a study of precision found: each plan's error against its latency."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from optroute.accuracy.gate import share_of_threshold
from optroute.backends.guide import latency_of
from optroute.report.canvas import absent, canvas, legend, scale_to_values
from optroute.report.colours import AMBER, GREEN, GREY, INK, PALE, RED
from optroute.report.view import Source, View
from optroute.study.trial import Trial

if TYPE_CHECKING:
    from optroute.report.chart import Chart

_LEAST_SHARE, _MOST_SHARE = 0.01, 30.0


def plot_precision(study: Source) -> Chart:
    """Each trial's error against its latency. Those past the threshold show what a looser one would buy."""
    view = View.of(study)
    if not any(knob.group == "precision" for knob in view.space):
        return absent("Precision was not searched.")
    if not (points := {trial.number: point for trial in view.trials if (point := _point(trial))}):
        return absent("No trial has both an error and a latency.")
    record = view.record
    groups = {
        "passed": (GREEN, [trial.number for trial in view.trials[1:] if trial.failure != "accuracy"]),
        "too inaccurate": (RED, [trial.number for trial in view.trials[1:] if trial.failure == "accuracy"]),
        "default": (GREY, [0]),
    }
    shares, latencies = np.array(sorted(points.values())).T
    with canvas(3.5) as (chart, axes):
        axes.step(shares, np.minimum.accumulate(latencies), where="post", color=PALE, lw=1.2)
        for label, (colour, numbers) in groups.items():
            if shown := [points[number] for number in numbers if number in points]:
                axes.plot(*zip(*shown, strict=True), "o", color=colour, ms=6, mew=0, alpha=0.8, label=label)
        if record and record.winner and (delivered := points.get(record.winner.trial or 0)):
            axes.plot(*delivered, "o", ms=12, mfc="none", mec=INK, label="delivered")
        if record and record.deploy and record.deploy.precision:
            axes.axvline(record.deploy.precision.margin, color=AMBER, lw=1.2, ls=":", label="margin")
        axes.axvline(1, color=RED, lw=1.2, ls="--", label="threshold")
        scale_to_values(axes, "x", [*shares, 1])
        scale_to_values(axes, "y", latencies)
        axes.set(xlabel="Error / threshold", ylabel="latency (ms)")
        axes.grid(axis="y")
        legend(chart, 3)
        return chart


def _point(trial: Trial) -> tuple[float, float] | None:
    """The error is clipped, since an exact or a ruined result would squash the rest."""
    point = share_of_threshold(trial.accuracy) if trial.accuracy else math.inf, latency_of(trial)
    return (min(max(point[0], _LEAST_SHARE), _MOST_SHARE), point[1]) if all(map(math.isfinite, point)) else None
