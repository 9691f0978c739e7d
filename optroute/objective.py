"""What a study optimises: one goal or several, each a weighted sum of metrics, under limits."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from optroute.errors import Crashed, InputError, LimitExceeded
from optroute.text import suggestion
from optroute.units import format_size, parse_duration, parse_size

Metrics = Mapping[str, float]

BARE = "value"
"""The name of a result that came as a bare number. It also answers to `latency`."""
ITEMS = "items_per_second"
_HIGHER_IS_BETTER = {"throughput", ITEMS}
_RECIPROCALS = {"throughput": "latency", "latency": "throughput"}
_PLAIN_NAME = r"[^\W\d][\w./]*"
_NAME = rf"{_PLAIN_NAME}|'[^',]+'"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = rf"\s*([-+]?)\s*(?:({_NUMBER})\s*\*\s*)?({_NAME})\s*"
_PERCENTILES = {"p90": 0.9, "p95": 0.95, "p99": 0.99}
QUANTILES = {"median": 0.5, **_PERCENTILES}
STATISTICS = frozenset({"mean", *QUANTILES})
"""Statistics of a model's latency, which are metrics too."""
UNITS = {
    **dict.fromkeys(("latency", *_PERCENTILES), "ms"),
    **dict.fromkeys(_HIGHER_IS_BETTER, "1/s"),
    "energy": "J",
    "memory": "B",
    "size": "B",
}
_EXACT_BYTES = 2**20


class MissingMetric(Crashed):
    """The run did not report a metric that the objective needs."""


@dataclass(frozen=True)
class Goal:
    """A weighted sum of metrics. With no weights, whatever single figure the run reports."""

    weights: tuple[tuple[str, float], ...] = ()
    maximise: bool = False

    @property
    def name(self) -> str:
        terms = (
            f"{'-' if weight < 0 else '+'}{'' if abs(weight) == 1 else f'{_spelled(abs(weight))}*'}{_quoted(name)}"
            for name, weight in self.weights
        )
        return "".join(terms).removeprefix("+")

    @property
    def sign(self) -> int:
        return -1 if self.maximise else 1

    def metric(self, metrics: Metrics) -> str:
        """What it measures in a run that reported these metrics."""
        return self.name or _main_metric(metrics)

    def cost(self, metrics: Metrics) -> float:
        """Lower is better, so a goal to maximise is negated."""
        if not self.weights:
            return _metric(metrics, _main_metric(metrics))
        return self.sign * sum(weight * _metric(metrics, name) for name, weight in self.weights)


@dataclass(frozen=True)
class Limit:
    metric: str
    relation: str
    bound: float

    def __str__(self) -> str:
        return f"{_quoted(self.metric)}{self.relation}{_spelled(self.bound)}"

    def held(self, metrics: Metrics) -> str:
        return self._compared(_metric(metrics, self.metric), "within")

    def check(self, metrics: Metrics) -> None:
        if not self.allows(value := _metric(metrics, self.metric)):
            raise LimitExceeded(self._compared(value, "outside"))

    def allows(self, value: float) -> bool:
        inside = value < self.bound if self.relation.startswith("<") else value > self.bound
        return inside or (value == self.bound and self.relation.endswith("="))

    def in_words(self) -> str:
        return f"{_quoted(self.metric)}{self.relation}{figure(self.metric, self.bound)}"

    def _compared(self, value: float, side: str) -> str:
        return f"{self.metric} is {figure(self.metric, value)}, {side} the limit {self.in_words()}"


@dataclass(frozen=True)
class Objective:
    goals: tuple[Goal, ...] = (Goal(),)
    limits: tuple[Limit, ...] = ()

    @classmethod
    def parse(cls, goals: Iterable[str] = (), limits: Iterable[str] = ()) -> Objective:
        """From goals such as `latency`, `max:score` or `latency+0.5*energy`, and limits such as `memory<=2GiB`."""
        parsed = tuple(_parse_goal(part) for text in goals for part in text.split(","))
        if len(set(parsed)) < len(parsed):
            raise InputError("The same objective is given twice. Name each once.")
        return cls(parsed or (Goal(),), tuple(map(_parse_limit, limits)))

    @property
    def metrics(self) -> frozenset[str]:
        """The metrics that it names."""
        in_goals = (name for goal in self.goals for name, _ in goal.weights)
        return frozenset((*in_goals, *(limit.metric for limit in self.limits)))

    def costs(self, metrics: Metrics) -> tuple[float, ...]:
        return tuple(goal.cost(metrics) for goal in self.goals)

    def check_limits(self, metrics: Metrics) -> None:
        for limit in self.limits:
            limit.check(metrics)

    def unmet(self, runs: Mapping[str, Metrics]) -> Iterator[str]:
        """A sentence on each limit that none of these runs kept, with the name of the run that came nearest."""
        for limit in self.limits if runs else ():
            values = {name: _metric(metrics, limit.metric) for name, metrics in runs.items()}
            if not any(map(limit.allows, values.values())):
                name = min(values, key=lambda name: abs(values[name] - limit.bound))
                nearest = f"{figure(limit.metric, values[name])}, with {name}"
                yield (
                    f"No trial met the limit {limit.in_words()}. The nearest measured {nearest}. "
                    "Loosen the limit, or give the search more to choose from."
                )

    def to_json(self) -> dict[str, list[str]]:
        """The arguments with which `parse` gives this objective again."""
        goals = [f"{'max' if goal.maximise else 'min'}:{goal.name}" for goal in self.goals if goal.weights]
        return {"goals": goals, "limits": [str(limit) for limit in self.limits]}


def _quoted(name: str) -> str:
    return name if re.fullmatch(_PLAIN_NAME, name) else f"'{name}'"


def _spelled(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _main_metric(metrics: Metrics) -> str:
    reported = [name for name in metrics if name != "size"] or list(metrics)
    return reported[0] if len(reported) == 1 and reported[0] not in _HIGHER_IS_BETTER else "latency"


def _metric(metrics: Metrics, name: str) -> float:
    value = metrics.get(name, metrics.get(BARE) if name == "latency" else None)
    if value is None and (reciprocal := metrics.get(_RECIPROCALS.get(name, ""))):
        value = 1000 / reciprocal  # Latency is in milliseconds, and throughput is per second.
    if value is None and BARE in metrics:
        raise MissingMetric(
            f'The run reports one number, and no metric {name!r}. Report it by name, like {{"{name}": 1.5}}, '
            f"or set the objective to min:{BARE} or max:{BARE}."
        )
    if value is None:
        hint = suggestion(name, map(_quoted, metrics))
        raise MissingMetric(f"The run reports no metric {name!r}. Report it, or set the objective to another. {hint}")
    if not math.isfinite(value):
        raise Crashed(f"the run reported {name} as {value}")
    return value


def _parse_goal(text: str) -> Goal:
    prefix = re.match(r"\s*(min|max)\s*:", text)
    direction, formula = (prefix[1], text[prefix.end() :]) if prefix else ("", text)
    terms = re.findall(_TERM, formula)
    joined = all(sign for sign, _, _ in terms[1:]) and not re.sub(_TERM, "", formula)
    if not terms or not joined:
        raise InputError(f"Cannot read the objective {text!r}. Write it like latency, max:score or latency+0.5*energy.")
    weights = tuple((name.strip("'"), float(f"{sign}{number or 1}")) for sign, number, name in terms)
    if not all(0 < abs(weight) < math.inf for _, weight in weights):
        raise InputError(f"A weight in {text!r} is zero or too large. Correct it, or leave its metric out.")
    if direction:
        return Goal(weights, direction == "max")
    if not any(name in _HIGHER_IS_BETTER for name, _ in weights):
        return Goal(weights)
    wants_more = {(name in _HIGHER_IS_BETTER) == (weight > 0) for name, weight in weights}
    if len(wants_more) > 1:
        raise InputError(f"{text!r} adds a metric to raise to one to lower. Subtract it, or start with min: or max:.")
    return Goal(weights, wants_more.pop())


def _parse_limit(text: str) -> Limit:
    match = re.fullmatch(rf"\s*({_NAME})\s*(<=|>=|<|>|=)\s*(.+?)\s*", text)
    if not match:
        raise InputError(f"Cannot read the limit {text!r}. Write it like p99<=5ms, memory<=2GiB or throughput>=500.")
    name, relation, bound = match[1].strip("'"), match[2], match[3]
    if re.search("[<>=]", bound):
        raise InputError(f"Cannot read the limit {text!r}. Give one comparison for each --limit, like p99<=5ms.")
    if relation == "=":
        relation = ">=" if name in _HIGHER_IS_BETTER else "<="
    if re.fullmatch(rf"[-+]?{_NUMBER}", bound) and math.isfinite(float(bound)):
        return Limit(name, relation, float(bound))
    if name == "latency" or name in STATISTICS:
        return Limit(name, relation, round(1000 * parse_duration(bound), 12))
    if name not in ("memory", "size"):
        timed = ", ".join(["latency", *sorted(STATISTICS)])
        raise InputError(
            f"The limit {text!r} has a unit that optroute does not know for {name}. A time can limit {timed}, and a "
            "size can limit memory and size. For any other metric, give a plain number."
        )
    return Limit(name, relation, parse_size(bound))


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
