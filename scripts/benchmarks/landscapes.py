"""The problems on which samplers are scored. Each seed draws its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from optroute.comparison.recorded import Recorded
from optroute.comparison.replay import Answer
from optroute.comparison.synthetic import Landscape
from optroute.families.prior.findings import Finding
from optroute.families.prior.pooling import Prior
from optroute.space import Key, Knob, Route, Space
from scripts.make_prior import findings_of
from scripts.recorded_studies import STUDIES, RecordedStudy, is_shared, shipped_studies

_NOISE = 0.01
_KERNELS = ((12, 5, 4, 4, 2, 2, 2), (24, 10, 4, 3), (4, 4, 3, 3, 3, 3, 4, 4, 2, 2), (2,) * 13)
"""The numbers of values that the knobs of an invented kernel have."""


@dataclass(frozen=True)
class Problem:
    space: Space
    best: float
    answer_to: Callable[[Key], Answer]
    trials: int = 100
    seconds: float | None = None
    first: Sequence[Route] = ()


def few_gains(seed: int) -> Problem:
    """Invented, and like TensorRT's routes: two gains among many larger losses, and now and then a slow build."""
    land = Landscape(seed, knobs=60, helpful=2, pairs=0, harmful=12, failing=2, speedup=1.1, usual_loss=0.2)
    rng = np.random.default_rng(seed)

    def answer_to(key: Key) -> Answer:
        answer, luck = land.answer_to(key), rng.uniform(1.1, 1.5) if rng.random() < 0.04 else 1
        return replace(answer, cost=answer.cost and answer.cost * luck)

    return Problem(land.space, land.best, answer_to, trials=30)


def many_gains(seed: int) -> Problem:
    """Invented: of 140 knobs, 18 harm, eight fail and eight help, two of those only beside another."""
    land = Landscape(seed, knobs=140, pairs=0, partners=2, harmful=18, failing=8, speedup=1.35, usual_loss=0.15)
    return Problem(land.space, land.best, land.answer_to)


def slow_builds(seed: int) -> Problem:
    """Invented: six of 40 knobs each make a build three times as slow, and the budget is 40 quick builds' time."""
    land = Landscape(seed, knobs=40, helpful=4, pairs=0, harmful=6, failing=1, speedup=1.2, slowing=3.0)
    return Problem(land.space, land.best, land.answer_to, seconds=2400)


def kernel(seed: int, idle: int = 0) -> Problem:
    """Invented: a few knobs that all interact, ridges along their products, and limits that many routes exceed."""
    rng, sizes = np.random.default_rng(seed), _KERNELS[seed % len(_KERNELS)]
    places = np.meshgrid(*(np.linspace(-1, 1, size) for size in sizes), indexing="ij", sparse=True)
    weights = rng.dirichlet(np.ones(len(sizes)))
    costs = np.zeros(sizes)
    for count in [1, 2, 2, 3] * len(sizes):
        line = sum(places[at] * rng.choice([1, 1, -1]) for at in rng.choice(len(sizes), count, False, weights))
        shape = (line - rng.normal()) ** 2 / count if rng.random() < 0.5 else rng.normal(size=line.shape)
        costs += rng.exponential() * shape
    costs = (costs - costs.min()) / costs.std() + rng.normal(0, 0.08, sizes)
    costs = 1 + rng.uniform(0.05, 0.3) * costs + rng.uniform(0, 0.1) * costs**2
    for _ in range(rng.integers(4)):
        costs = np.where(sum(places[at] for at in rng.choice(len(sizes), 3, False)) > 1.1, np.nan, costs)
    return _on_grid(costs, rng, idle)


def padded(seed: int) -> Problem:
    """The invented kernel among 150 switches that do nothing."""
    return kernel(seed, idle=150)


def gemm(seed: int) -> Problem:
    """Real: all 432 routes of a GEMM kernel on an H100, from a default that is drawn."""
    table = Recorded(STUDIES / "gemm" / "table-h100.csv")
    costs = np.full([len(knob.values) for knob in table.space(0)], np.nan)
    for key, answer in table.answers.items():
        costs[key] = answer.cost
    return replace(_on_grid(costs, np.random.default_rng(seed), 0), trials=40)


def flags(seed: int) -> Problem:
    """Invented, and like gcc's code size: no noise, a few large losses, and dozens of small effects that interact."""
    rng, knobs, live, terms, ruinous = np.random.default_rng(seed), 200, 80, 160, 10
    weights = rng.dirichlet(np.ones(live))
    needs = np.zeros((terms, knobs))  # A term holds if its flags of +1 are changed and those of -1 are not.
    for term in needs:
        own = rng.choice(live, rng.integers(1, 4), False, weights)
        term[own] = [1, *rng.choice([-1, 1], len(own) - 1)]
    needs = np.vstack([needs, np.eye(ruinous, knobs, live)])[:, rng.permutation(knobs)]
    effects = np.append(rng.lognormal(-5.5, 1.3, terms) * rng.choice([-1, 1], terms), rng.exponential(0.35, ruinous))

    def cost(keys: np.ndarray) -> np.ndarray:
        return np.round(5000 * np.exp((keys @ needs.T == (needs > 0).sum(axis=1)) @ effects))

    best = np.zeros(knobs)
    while cost(steps := np.abs(best - np.eye(knobs))).min() < cost(best):  # A steepest descent sets the mark.
        best = steps[cost(steps).argmin()]
    space = Space(Knob(f"flag{at:03}", [0, 1]) for at in range(knobs))
    return Problem(space, float(cost(best)), lambda key: Answer(float(cost(np.array(key))), 1.0))


OWN = (few_gains, many_gains, slow_builds, kernel, padded, flags, gemm)


def recorded(study: RecordedStudy, with_prior: bool, seed: int) -> Problem:
    """Fitted: additive effects that explain a GPU study's table, among the shared knobs' values that it tried.

    A table holds too few of its routes to be replayed. Each seed draws one way to share the losses among the changes,
    and keeps a gain only if most ways have it. The prior has never seen this model, or any whose name starts alike.
    """
    rng, space = np.random.default_rng(seed), Space(knob for knob in study.space if is_shared(knob.name))
    effects = {change: draws[seed % len(draws)] for change, draws in study.effects.items()}
    effects |= {at: max(effects[at], 0) for at, draws in study.effects.items() if np.median(draws) > -_NOISE}
    prior = Prior.pooled(_findings_without(study.model.partition("-")[0]), study.operators) if with_prior else None
    knobs = [prior.informed(knob) if prior else knob for knob in space]

    def answer_to(key: Key) -> Answer:
        cost = math.exp(sum(effects[change] for change in space.changes(key).items()))
        return Answer(cost * rng.lognormal(0, _NOISE), 1.0, true_cost=cost)

    best = math.exp(sum(min(effects.get((knob.name, value), 0) for value in knob.values) for knob in space))
    return Problem(Space(knobs), best, answer_to, trials=40, first=prior.guesses(knobs) if prior else ())


@cache
def _findings_without(family: str) -> list[Finding]:
    return [each for each in findings_of(shipped_studies()) if not each.model.startswith(family)]


def _on_grid(costs: np.ndarray, rng: np.random.Generator, idle: int) -> Problem:
    """A table with NaN for a failure. The default is a middling route."""
    low, high = np.nanquantile(costs, [0.2, 0.6])
    default = rng.choice(np.argwhere((costs >= low) & (costs <= high))).tolist()
    knobs = [Knob(f"knob{at}", range(size), default[at]) for at, size in enumerate(costs.shape)]

    def answer_to(key: Key) -> Answer:
        if math.isnan(cost := float(costs[key[: costs.ndim]])):
            return Answer(None, 1.0, "build")
        return Answer(cost * rng.lognormal(0, _NOISE), 1.0, true_cost=cost)

    return Problem(Space([*knobs, *(Knob(f"idle{at}", [0, 1]) for at in range(idle))]), np.nanmin(costs), answer_to)
