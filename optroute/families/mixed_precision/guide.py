"""Which plans a study builds: first those that the measurements suggest, then those that its trials do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from optroute.accuracy.gate import share_of_threshold
from optroute.backends.guide import Tried, latency_of, ranked
from optroute.families.mixed_precision.planner import Choices, Planner, PrecisionPlan
from optroute.precisions import FP32, HALVES, is_int8
from optroute.space import Route, Space

PREFIX = "precision:"
AIM = 0.96
"""The share of the margin that a plan aims at. One that aims at the margin itself misses it half of the time."""
_CAUTION = 0.6
_RETREATS = (1, 0.85, 0.7, 0.5, 0.25)
_BEYOND_THRESHOLD = 2.0
_CLEARLY_SLOWER = 1.05
_LEAST_PROGRESS = 1.005
_LEAST_WORK = 0.03
_MOST_LESSONS = 60
_CHEAP_KINDS = ("norm", "residual", "activation", "other")


def recipes(choices: Choices) -> list[frozenset[str]]:
    """The sets of precisions to plan with, the most promising first. Whether one pays shows only in its time."""
    offered = dict.fromkeys(value for values in choices.values() for value in values)
    halves, int8 = [frozenset([half]) for half in HALVES if half in offered], list(filter(is_int8, offered))
    everything = frozenset(offered) - {FP32}
    return list(dict.fromkeys([everything, *(frozenset([each]).union(*halves) for each in int8), *halves]))


@dataclass(frozen=True)
class PrecisionGuide:
    planner: Planner
    layer_types: Mapping[str, str]
    margin: float

    def first(self, space: Space) -> Iterator[Route]:
        choices, planner, aim = self._choices(space), self.planner, AIM * self.margin
        every = recipes(choices)
        plans = [planner.plan(choices, recipe, aim) for recipe in every]
        plans.append(planner.plan(choices, every[0], _BEYOND_THRESHOLD))  # It shows what a looser threshold would buy.
        plans.append(planner.plan(choices, every[0], _CAUTION * aim))
        if any(planner.overflows(part) and "fp16" in choices[part] for part in choices):
            # A compiler may overflow where the simulation does not, and may fuse these better when all are FP32.
            for kinds in (_CHEAP_KINDS, (*_CHEAP_KINDS, "attention")):
                high = {part: (FP32,) for part in choices if planner.kinds[part] in kinds and FP32 in choices[part]}
                plans.append(planner.plan({**choices, **high}, every[-1], aim))
        return map(_as_route, plans)

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        choices = self._choices(space)
        best = next(iter(ranked(trials)), None)
        if not any(trial.accuracy for trial in trials[1:]):
            return  # The first plans are still being built.
        planner = self.planner.learnt(self._lessons(choices, trials))
        plans = self._up_to_the_threshold(planner, choices, trials, best)
        others = dict(best.route) if best else {}
        yield from (others | _as_route(plan) for plan in plans)
        if best:
            built = [_plan_of(trial, choices) for trial in trials]  # Other knobs seldom change which plan is faster.
            switched = self._by_layer_type(planner, choices, _plan_of(best, choices))
            yield from (others | _as_route(plan) for plan in switched if plan not in built)

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        """Under a sampler's own plan, which is seldom near the best, a build would say little of its other knobs."""
        known = best.route if (best := next(iter(ranked(trials)), None)) else {}
        return {**route, **{name: value for name, value in known.items() if name.startswith(PREFIX)}}

    def _up_to_the_threshold(
        self, planner: Planner, choices: Choices, trials: Sequence[Tried], best: Tried | None
    ) -> Iterator[PrecisionPlan]:
        """Each recipe planned again, the fastest first, unless it has proved slow or has no more to give."""
        found, failed = [], [_plan_of(trial, choices) for trial in trials if not trial.costs]
        for recipe in recipes(choices):
            retreating = (planner.plan(choices, recipe, AIM * self.margin * share) for share in _RETREATS)
            if (plan := next((plan for plan in retreating if plan not in failed), None)) is None:
                continue
            alike = [trial for trial in trials if _lowered(_plan_of(trial, choices)) == _lowered(plan)]
            fastest = min(filter(math.isfinite, map(latency_of, alike)), default=0.0)
            saved = max((planner.saving(_plan_of(trial, choices)) for trial in alike if trial.costs), default=0.0)
            is_slow = best is not None and fastest > _CLEARLY_SLOWER * latency_of(best)
            if not is_slow and planner.saving(plan) > _LEAST_PROGRESS * saved:
                found.append((fastest, plan))
        return (plan for _, plan in sorted(found, key=lambda each: each[0]))

    def _by_layer_type(self, planner: Planner, choices: Choices, best: PrecisionPlan) -> Iterator[PrecisionPlan]:
        """Plans that switch INT8 for one type of layer, the heaviest first. It speeds some up and slows others down."""
        groups = [[part for part in choices if self.layer_types[part] == each] for each in self.layer_types.values()]
        work = {tuple(group): sum(planner.work[part] for part in group) for group in groups}
        offered = frozenset().union(*choices.values())
        for group in sorted((group for group in work if work[group] > _LEAST_WORK), key=lambda group: -work[group]):
            held = {part: choices[part] if part in group else (best[part],) for part in choices}
            is_on = any(is_int8(best[part]) for part in group)
            yield planner.plan(held, set(HALVES) if is_on else offered, max(AIM * self.margin, planner.error(best)))

    def _lessons(self, choices: Choices, trials: Sequence[Tried]) -> list[tuple[PrecisionPlan, float]]:
        """The least error of each plan, since other knobs may have added to it. Overflow teaches nothing."""
        errors: dict[tuple[tuple[str, str], ...], float] = {}
        in_range = self.planner.in_range(choices)
        for trial in trials:
            plan = tuple(_plan_of(trial, choices).items())
            if trial.accuracy and all(precision in in_range[part] for part, precision in plan):
                errors[plan] = min(errors.get(plan, math.inf), share_of_threshold(trial.accuracy))
        return [(dict(plan), error) for plan, error in errors.items()][-_MOST_LESSONS:]

    def _choices(self, space: Space) -> Choices:
        """Each part's precisions, as the user's pins have left them."""
        return {
            part: tuple(map(str, space[PREFIX + part].values)) for part in self.layer_types if PREFIX + part in space
        }


def _as_route(plan: PrecisionPlan) -> dict[str, str]:
    return {PREFIX + part: precision for part, precision in plan.items()}


def _plan_of(trial: Tried, choices: Choices) -> PrecisionPlan:
    route = trial.route
    return {part: str(route[PREFIX + part]) for part in choices}


def _lowered(plan: PrecisionPlan) -> set[str]:
    return set(plan.values()) - {FP32}
