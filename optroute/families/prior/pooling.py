"""The findings on other models, pooled for one graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from optroute.families.prior.findings import SHIPPED, Finding, read_findings
from optroute.families.prior.holdings import held_by, needed_by
from optroute.space import Knob, Route
from optroute.workload.types import Workload

UNLIKELY = 0.01
"""The prior of a knob whose operators the model lacks. TensorRT's own rewriting may still bring them in."""
_GUESSES = 3

Chances = tuple[float, float]
"""Those of a gain and of a loss."""


@dataclass(frozen=True)
class Prior:
    holds: frozenset[str] | None = None
    """None where there is no model."""
    chances: Mapping[tuple[str, str], Chances] = field(default_factory=dict)
    usual: Chances | None = None
    """Those of a value that no study has tried."""

    @classmethod
    def of(cls, workload: Workload | None, file: Path | None) -> Prior:
        operators = {name for model in workload.models for name in model.operators} if workload else None
        return cls.pooled(read_findings(file or SHIPPED), operators)

    @classmethod
    def pooled(cls, findings: Sequence[Finding], operators: Set[str] | None) -> Prior:
        """Each finding counts by how alike the graphs are. The mean of all counts as one more, from an equal graph."""
        holds = None if operators is None else held_by(operators)
        usual = fmean(each.gain for each in findings), fmean(each.loss for each in findings)
        votes = defaultdict[tuple[str, str], list[tuple[float, float, float]]](lambda: [(1.0, *usual)])
        for each in findings:
            votes[each.knob, each.value].append((_likeness(each.holds, holds), each.gain, each.loss))
        return cls(holds, {change: _weighted_means(own) for change, own in votes.items()}, usual)

    def informed(self, knob: Knob) -> Knob:
        if self.holds is not None and not needed_by(knob.name) <= self.holds:
            return knob.replace(prior=knob.prior * UNLIKELY)
        changes = (value for value in knob.values if value != knob.default and value not in knob.like_default)
        found = ((value, self.chances.get((knob.name, str(value)), self.usual)) for value in changes)
        return knob.replace(chances=[(value, *chances) for value, chances in found if chances])

    def guesses(self, knobs: Iterable[Knob]) -> list[Route]:
        """The likeliest gains among informed knobs: all together, since a short study has few builds, and then each."""
        least = 2 * self.usual[0] if self.usual else 1
        likely = [(gain - loss, knob.name, value) for knob in knobs for value, gain, loss in knob.chances]
        ranked = sorted((each for each in likely if each[0] > least), key=lambda each: -each[0])[:_GUESSES]
        together = {name: value for _, name, value in reversed(ranked)}
        return [*([together] if len(together) > 1 else []), *({name: value} for _, name, value in ranked)]


def _likeness(one: Set[str] | None, other: Set[str] | None) -> float:
    return 0.5 if one is None or other is None else len(one & other) / len(one | other)


def _weighted_means(votes: Sequence[tuple[float, float, float]]) -> Chances:
    total = sum(weight for weight, _, _ in votes)
    gain, loss = (round(sum(vote[0] * vote[at] for vote in votes) / total, 4) for at in (1, 2))
    return gain, loss
