"""Metrics as people read them."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.objective import Metrics, Objective
from optroute.units import format_size

UNITS = {"latency": "ms", "throughput": "1/s", "energy": "J", "memory": "B", "size": "B"}
_EXACT_BYTES = 2**20


def figure(metric: str, value: float) -> str:
    """With its unit, where the metric's name gives it one."""
    unit = UNITS.get(metric, "")
    if unit == "B" and value >= _EXACT_BYTES:
        return format_size(value)
    number = f"{value:{',.0f' if 1e4 <= abs(value) < 1e15 else '.5g'}}"
    return f"{number}/s" if unit == "1/s" else f"{number} {unit}".rstrip()


def goal_figures(objective: Objective, values: Sequence[float], metrics: Metrics) -> str:
    """A trial's value on each goal."""
    return ", ".join(figure(goal.metric(metrics), value) for goal, value in zip(objective.goals, values, strict=True))
