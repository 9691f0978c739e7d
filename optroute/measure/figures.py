"""Metrics as people read them."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.measure.objective import Metrics, Objective
from optroute.units import format_size

_UNITS = {"latency": " ms", "throughput": "/s", "energy": " J", "memory": " B", "size": " B"}
_EXACT_BYTES = 2**20


def figure(metric: str, value: float) -> str:
    """With its unit, where the metric's name gives it one."""
    unit = _UNITS.get(metric, "")
    if unit == " B" and value >= _EXACT_BYTES:
        return format_size(value)
    return f"{value:{',.0f' if 1e4 <= abs(value) < 1e15 else '.5g'}}{unit}"


def goal_figures(objective: Objective, values: Sequence[float], metrics: Metrics) -> str:
    """A trial's value on each goal."""
    return ", ".join(figure(goal.metric(metrics), value) for goal, value in zip(objective.goals, values, strict=True))
