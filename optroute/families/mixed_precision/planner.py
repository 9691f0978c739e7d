"""Plans from what is known of each part: the most time saved for the error that the threshold allows."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from optroute.precisions import FP32, is_int8

PrecisionPlan = dict[str, str]
"""Each part's precision."""
Choices = Mapping[str, tuple[str, ...]]
SAVING = {FP32: 0.0, "bf16": 0.48, "fp16": 0.5, "int8-row": 0.65, "int8": 0.75, "int8-static": 0.76}
"""The share of a part's time that each precision is expected to save. It only ranks plans: their time is measured."""
LARGEST_FP16 = 65504.0
FAR = 30.0
"""The share of the threshold that stands for any larger error, and for NaN."""
_NEGLIGIBLE = 0.05
_ROUNDING = 1e-12
_HEADROOM = 1.25
"""Unseen samples reach somewhat further than those that were measured."""
_QUANTISING_COST = 0.002
"""The share of the model's work that quantising one part costs. A smaller layer gains nothing from INT8."""
_SIGMA = {"all": 0.5, "kind": 0.7, "part": 0.4, "measurement": 0.08}
"""Standard deviations of the logarithm of an error."""


@dataclass(frozen=True)
class Planner:
    """Errors are shares of the threshold. Raised to `power`, those of a plan's parts add up."""

    kinds: Mapping[str, str]
    work: Mapping[str, float]
    """Each part's share of the model's arithmetic."""
    largest: Mapping[str, float] = field(default_factory=dict)
    """The largest magnitude that each part reads or writes."""
    errors: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """What a part in a precision is expected to cause by itself."""
    own_error: float = 0.0
    """The error of the model as it is."""
    power: int = 2
    borders: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The share of the work that is added if only one of two convolutions that follow one another is INT8."""

    def overflows(self, part: str) -> bool:
        return self.largest.get(part, 0) * _HEADROOM > LARGEST_FP16

    def in_range(self, choices: Choices) -> Choices:
        """The choices less FP16 where it overflows, and less INT8 there, whose results would be FP16."""
        return {
            part: tuple(value for value in values if value in (FP32, "bf16")) or values
            if "fp16" in values and self.overflows(part)
            else values
            for part, values in choices.items()
        }

    def error(self, plan: PrecisionPlan) -> float:
        return (self.own_error**self.power + sum(map(self._cost, plan.items()))) ** (1 / self.power)

    def saving(self, plan: PrecisionPlan) -> float:
        crossed = (
            cost for (a, b), cost in self.borders.items() if is_int8(plan.get(a, "")) != is_int8(plan.get(b, ""))
        )
        return sum(map(self._saving, plan.items())) - sum(crossed)

    def plan(self, choices: Choices, precisions: Collection[str], allowed: float) -> PrecisionPlan:
        """Raise the parts that cost most error for what they save, until `allowed` holds. Then use what is left."""
        options = {
            part: [(part, value) for value in values if value in (FP32, *precisions)] or [(part, values[0])]
            for part, values in self.in_range(choices).items()
        }
        plan = dict(max(each, key=self._saving) for each in options.values())

        moves = [dict([option]) for each in options.values() for option in each]
        # Neighbours also move together, since either alone would pay for the border between them.
        pairs = ((a, b) for a, b in self.borders if a in options and b in options)
        moves += [{a: value, b: value} for a, b in pairs for _, value in options[a] if (b, value) in options[b]]

        def changes() -> list[tuple[float, float, PrecisionPlan]]:
            """The error and the saving that each move adds."""
            saved = self.saving(plan)
            return [
                (
                    sum(self._cost((part, value)) - self._cost((part, plan[part])) for part, value in move.items()),
                    self.saving(plan | move) - saved,
                    move,
                )
                for move in moves
            ]

        while self.error(plan) > allowed and (safer := [change for change in changes() if change[0] < 0]):
            plan.update(min(safer, key=lambda change: change[1] / change[0])[2])
        while True:
            room = allowed**self.power - self.error(plan) ** self.power
            if not (faster := [change for change in changes() if change[1] > _ROUNDING and change[0] <= room]):
                return plan
            plan.update(min(faster, key=lambda change: change[0] / change[1])[2])

    def learnt(self, measured: Iterable[tuple[PrecisionPlan, float]]) -> Planner:
        """The planner with each part's likeliest errors, given those of whole plans.

        A surprise is shared out among a factor for all parts, one for each kind and precision, and one for each part.
        """
        from scipy.optimize import least_squares

        options, measured = list(self.errors), list(measured)
        used = np.array([[plan.get(part) == value for part, value in options] for plan, _ in measured])
        if not used.any():
            return self
        kinds = [(self.kinds[part], value) for part, value in options]
        by_kind = [[_SIGMA["kind"] * (kind == other) for other in dict.fromkeys(kinds)] for kind in kinds]
        effects = np.hstack(
            [
                np.full((len(options), 1), _SIGMA["all"]),
                by_kind,
                _SIGMA["part"] * np.eye(len(options)),
            ]
        )
        before, power = np.array(list(self.errors.values())), self.power
        seen = np.log(np.minimum([error for _, error in measured], FAR) ** power + _NEGLIGIBLE**power)

        def errors(factors: np.ndarray) -> np.ndarray:
            return before * np.exp(np.minimum(effects @ factors, 3 * math.log(FAR)))

        def surprises(factors: np.ndarray) -> np.ndarray:
            expected = np.log(used @ errors(factors) ** power + self.own_error**power + _NEGLIGIBLE**power)
            return np.concatenate([(expected - seen) / power / _SIGMA["measurement"], factors])

        fitted = least_squares(surprises, np.zeros(effects.shape[1]), max_nfev=60, ftol=1e-4).x
        return replace(self, errors=dict(zip(options, errors(fitted).tolist(), strict=True)))

    def _cost(self, option: tuple[str, str]) -> float:
        return self.errors.get(option, 0.0) ** self.power

    def _saving(self, option: tuple[str, str]) -> float:
        part, precision = option
        return SAVING[precision] * self.work[part] - _QUANTISING_COST * is_int8(precision)
