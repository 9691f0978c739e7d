"""Which plans a study builds: first those that the measurements suggest, then those that its trials do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from optroute.accuracy.gate import share_of_threshold
from optroute.backends.guide import Tried, best_under, knobs_under, latency_of, ranked
from optroute.families.mixed_precision.planner import Choices, Planner, PrecisionPlan
from optroute.families.mixed_precision.types import ACTIVATION, RESIDUAL, SITE_KINDS, Placement
from optroute.precisions import FP32, HALVES, INT8, is_int8
from optroute.space import Route, Space

PREFIXES = PREFIX, SITE_PREFIX = "precision:", "qdq:"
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


def placements(kinds: Iterable[str]) -> list[Placement]:
    """The likeliest first. Q/DQ on the residual additions speeds BERT up and slows a ViT down.

    Smoothing an activation saves much error, but it may cost the fusion with the layer before it.
    """
    every = frozenset(kinds)
    return list(dict.fromkeys(every - off for off in ({RESIDUAL}, set(), {RESIDUAL, ACTIVATION}, {ACTIVATION})))


def placement_of(route: Route) -> Placement:
    return frozenset(kind for kind in SITE_KINDS if route.get(SITE_PREFIX + kind))


@dataclass(frozen=True)
class PrecisionGuide:
    planner: Planner
    layer_types: Mapping[str, str]
    margin: float
    site_errors: Mapping[str, float] = field(default_factory=dict)

    def first(self, space: Space) -> Iterator[Route]:
        """A short study has time for one wave of builds, so this order decides what it delivers."""
        choices, planner, aim = self._choices(space), self.planner, AIM * self.margin
        every, likely = recipes(choices), [_within(space, placement) for placement in placements(_kinds(space))]

        def planned(recipe: frozenset[str], allowed: float, placement: Placement = likely[0]) -> Route:
            return _as_route(space, planner.plan(choices, recipe, allowed / self._factor(space, placement)), placement)

        yield from (planned(every[0], aim, placement) for placement in likely[:2])
        yield from (planned(recipe, aim) for recipe in every[1:])
        # These show what each placement and a looser threshold would buy, and pass where estimates were too gloomy.
        bold = planner.plan(choices, every[0], _BEYOND_THRESHOLD)
        yield from (_as_route(space, bold, placement) for placement in likely)
        yield planned(every[0], _CAUTION * aim)
        if any(planner.overflows(part) and "fp16" in choices[part] for part in choices):
            # A compiler may overflow where the simulation does not, and may fuse these better when all are FP32.
            for kinds in (_CHEAP_KINDS, (*_CHEAP_KINDS, "attention")):
                high = {part: (FP32,) for part in choices if planner.kinds[part] in kinds and FP32 in choices[part]}
                yield _as_route(space, planner.plan({**choices, **high}, every[-1], aim), likely[0])

    def further(self, space: Space, trials: Sequence[Tried]) -> Iterator[Route]:
        choices = self._choices(space)
        best = next(iter(ranked(trials)), None)
        if not any(trial.accuracy for trial in trials[1:]):
            return  # The first plans are still being built.
        planner, placement = self.planner.learnt(self._lessons(space, trials)), _best_placement(space, trials)
        aim, others = AIM * self.margin / self._factor(space, placement), best.route if best else {}

        def route(plan: PrecisionPlan, placement: Placement = placement) -> Route:
            return {**others, **_as_route(space, plan, _within(space, placement))}

        yield from map(route, self._up_to_the_threshold(planner, choices, trials, best, aim))
        if best:
            own = _plan_of(best, choices)
            moved = (route(own, placement ^ {kind}) for kind in _kinds(space))
            switched = map(route, self._by_layer_type(planner, choices, own, aim))
            # Other knobs seldom change which plan or placement is faster.
            built = [knobs_under(PREFIXES, trial.route) for trial in trials]
            yield from (each for each in chain(moved, switched) if knobs_under(PREFIXES, each) not in built)

    def amended(self, route: Route, trials: Sequence[Tried]) -> Route:
        """Under a sampler's own plan, which is seldom near the best, a build would say little of its other knobs."""
        return {**route, **best_under(PREFIXES, trials)}

    def _up_to_the_threshold(
        self, planner: Planner, choices: Choices, trials: Sequence[Tried], best: Tried | None, aim: float
    ) -> Iterator[PrecisionPlan]:
        """Each recipe planned again, the fastest first, unless it has proved slow or has no more to give."""
        found, failed = [], [_plan_of(trial, choices) for trial in trials if not trial.costs]
        for recipe in recipes(choices):
            retreating = (planner.plan(choices, recipe, aim * share) for share in _RETREATS)
            if (plan := next((plan for plan in retreating if plan not in failed), None)) is None:
                continue
            alike = [trial for trial in trials if _lowered(_plan_of(trial, choices)) == _lowered(plan)]
            fastest = min(filter(math.isfinite, map(latency_of, alike)), default=0.0)
            saved = max((planner.saving(_plan_of(trial, choices)) for trial in alike if trial.costs), default=0.0)
            is_slow = best is not None and fastest > _CLEARLY_SLOWER * latency_of(best)
            if not is_slow and planner.saving(plan) > _LEAST_PROGRESS * saved:
                found.append((fastest, plan))
        return (plan for _, plan in sorted(found, key=lambda each: each[0]))

    def _by_layer_type(
        self, planner: Planner, choices: Choices, best: PrecisionPlan, aim: float
    ) -> Iterator[PrecisionPlan]:
        """Plans that switch INT8 for one type of layer, the heaviest first. It speeds some up and slows others down."""
        groups = [[part for part in choices if self.layer_types[part] == each] for each in self.layer_types.values()]
        work = {tuple(group): sum(planner.work[part] for part in group) for group in groups}
        offered = frozenset().union(*choices.values())
        for group in sorted((group for group in work if work[group] > _LEAST_WORK), key=lambda group: -work[group]):
            held = {part: choices[part] if part in group else (best[part],) for part in choices}
            is_on = any(is_int8(best[part]) for part in group)
            yield planner.plan(held, set(HALVES) if is_on else offered, max(aim, planner.error(best)))

    def _lessons(self, space: Space, trials: Sequence[Tried]) -> list[tuple[PrecisionPlan, float]]:
        """The least error of each plan, since other knobs may have added to it. Overflow teaches nothing."""
        errors: dict[tuple[tuple[str, str], ...], float] = {}
        in_range = self.planner.in_range(choices := self._choices(space))
        for trial in trials:
            plan = tuple(_plan_of(trial, choices).items())
            if trial.accuracy and all(precision in in_range[part] for part, precision in plan):
                factor = self._factor(space, placement_of(trial.route)) if INT8 in dict(plan).values() else 1
                errors[plan] = min(errors.get(plan, math.inf), share_of_threshold(trial.accuracy) / factor)
        return [(dict(plan), error) for plan, error in errors.items()][-_MOST_LESSONS:]

    def _factor(self, space: Space, placement: Placement) -> float:
        """The planner's errors are those of the likeliest placement."""
        return math.prod(self.site_errors.get(kind, 1.0) for kind in placement ^ placements(_kinds(space))[0])

    def _choices(self, space: Space) -> Choices:
        """Each part's precisions, as the user's pins have left them."""
        return {
            part: tuple(map(str, space[PREFIX + part].values)) for part in self.layer_types if PREFIX + part in space
        }


def _kinds(space: Space) -> list[str]:
    return [kind for kind in SITE_KINDS if SITE_PREFIX + kind in space]


def _within(space: Space, placement: Placement) -> Placement:
    """The nearest placement that the user's pins allow."""
    values = {kind: space[SITE_PREFIX + kind].values for kind in _kinds(space)}
    return frozenset(kind for kind, own in values.items() if (kind in placement if own[1:] else own[0]))


def _best_placement(space: Space, trials: Sequence[Tried]) -> Placement:
    """That of the best trial in INT8. Where none has passed, it is the fastest's, and before any, the likeliest."""
    in_int8 = (trial for trial in (*ranked(trials), *sorted(trials, key=latency_of)) if INT8 in trial.route.values())
    return next((placement_of(trial.route) for trial in in_int8), placements(_kinds(space))[0])


def _as_route(space: Space, plan: PrecisionPlan, placement: Placement) -> Route:
    """Without INT8 no site counts, so they keep their defaults and the route is built only once."""
    sites: Route = {SITE_PREFIX + kind: kind in placement for kind in _kinds(space)}
    sites = sites if INT8 in plan.values() else {name: space[name].default for name in sites}
    return {**{PREFIX + part: precision for part, precision in plan.items()}, **sites}


def _plan_of(trial: Tried, choices: Choices) -> PrecisionPlan:
    route = trial.route
    return {part: str(route[PREFIX + part]) for part in choices}


def _lowered(plan: PrecisionPlan) -> set[str]:
    return set(plan.values()) - {FP32}
