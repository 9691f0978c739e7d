"""Measuring a model's parts on the search's samples, so that the first plans are nearly right. It runs in a worker."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from optroute.accuracy.gate import AccuracyGate
from optroute.families.mixed_precision.forms import PER_CHANNEL_OPSET
from optroute.families.mixed_precision.guide import AIM, recipes
from optroute.families.mixed_precision.int8 import calibrated_tensors
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.planner import Choices, Planner, PrecisionPlan
from optroute.families.mixed_precision.ranges import Ranges
from optroute.families.mixed_precision.simulation import Errors, errors_of, in_parallel
from optroute.families.mixed_precision.types import Calibration, Part, Survey
from optroute.onnx_graph.editing import Graph
from optroute.precisions import FP32, is_int8
from optroute.workload import tensors
from optroute.workload.types import Case

# Samples are counted by their arithmetic and not by the clock, so that a resumed study calibrates alike.
_WORK_FOR_A_PLAN, _SAMPLES_FOR_A_PLAN = 3e11, (3, 64)
_WORK_FOR_A_PART, _SAMPLES_FOR_A_PART = 2.5e9, (1, 8)
_HARMLESS = 0.4
"""A half precision whose whole plan uses less of the threshold is not measured part by part."""
_LEAST_ERROR = 0.01
_CLEARLY_LESS = 0.8
_CORRECTIONS = 2
_MARGINS = (0.6, 0.85)
_MARGIN_OF_FEW_SAMPLES = 0.7
_FAR_BEYOND = 3.0
"""Plans whose error lies between `_HARMLESS` and this are like those at the edge, and set the margin."""
_SELDOM = 0.002
Sensitivities = dict[tuple[str, str], float]


def unmeasured(parts: Sequence[Part]) -> Survey:
    """Every part is taken to be as harmless as the next, until trials say otherwise."""
    errors = {(part.name, value): _LEAST_ERROR for part in parts for value in part.choices if value != FP32}
    kinds = {part.name: part.kind for part in parts}
    return Survey(Planner(kinds, dict.fromkeys(kinds, 1 / len(kinds)), errors=errors), _MARGINS[1])


class Analysis:
    def __init__(
        self,
        graph: Graph,
        parts: Sequence[Part],
        write: Callable[[Graph, PrecisionPlan, Calibration], Graph],
        cases: Sequence[Case],
        gate: AccuracyGate,
    ) -> None:
        """`write` gives a plan in a form that runs on the CPU."""
        self._graph, self._parts = graph.at_opset(PER_CHANNEL_OPSET), parts
        self._choices = {part.name: part.choices for part in parts}
        self._write, self._gate = write, gate
        self._cases = self._few_cases = cases
        self._calibration = Calibration()
        self._measured: dict[tuple[tuple[str, str], ...], Errors] = {}
        """Whole plans, on all the samples."""

    def run(self) -> Survey:
        planner, ranges = self._measure_ranges()
        choices = planner.in_range(self._choices)
        self._calibrate(choices, ranges)
        planner, sensitivities = self._measure_sensitivities(planner, choices)
        self._run_first_plans(planner)
        return Survey(self._learnt(planner), self._margin(), self._calibration, sensitivities, len(self._cases))

    def _measure_ranges(self) -> tuple[Planner, list[dict[str, tuple[float, float]]]]:
        graph, parts = self._graph, self._parts
        nodes = (node for part in parts if any(map(is_int8, part.choices)) for node in part.nodes)
        layers = {node for node in nodes if channel_axis(graph, graph.producers[node]) is not None}
        ranges = Ranges(graph, parts, calibrated_tensors(graph, layers))
        ranges.observe(tensors.load(self._cases[0].inputs))
        work = {part.name: ranges.work(part) for part in parts}
        total = sum(work.values())
        self._cases = _spread(self._cases, _WORK_FOR_A_PLAN / total, *_SAMPLES_FOR_A_PLAN)
        self._few_cases = _spread(self._cases, _WORK_FOR_A_PART / total, *_SAMPLES_FOR_A_PART)
        for case in self._cases[1:]:
            ranges.observe(tensors.load(case.inputs))
        planner = Planner(
            kinds={part.name: part.kind for part in parts},
            work={name: each / total for name, each in work.items()},
            largest={part.name: ranges.largest(part) for part in parts},
            borders={pair: each / total for pair, each in ranges.borders(parts).items()},
        )
        return planner, ranges.candidates()

    def _calibrate(self, choices: Choices, ranges: list[dict[str, tuple[float, float]]]) -> None:
        """Keep the calibration that has the least error when every layer is INT8.

        The plainest stays unless another is clearly better, since one ruined layer leaves the rest to chance.
        """
        scalings = list(dict.fromkeys(value for values in choices.values() for value in values if is_int8(value)))
        candidates = list(map(Calibration, ranges))
        self._calibration = candidates[0]
        if scalings:
            plan = _all_in(scalings[-1], choices)
            noises = [errors_of(self._write(self._graph, plan, c), self._few_cases, None).noise for c in candidates]
            self._calibration = candidates[int(np.argmin([_CLEARLY_LESS * noises[0], *noises[1:]]))]

    def _measure_sensitivities(self, planner: Planner, choices: Choices) -> tuple[Planner, Sensitivities]:
        """Lower each part alone, on the samples that suffer most when all are lowered."""
        errors: Sensitivities = {}
        sensitivities: Sensitivities = {}
        misfits, own_error = dict.fromkeys((2, 1), 0.0), 0.0
        for precision in dict.fromkeys(value for values in choices.values() for value in values if value != FP32):
            plan = _all_in(precision, choices)
            whole = self._errors_on_all(plan)
            together = max(whole.worst, _LEAST_ERROR)
            if together < _HARMLESS and not is_int8(precision):
                errors |= dict.fromkeys(plan.items(), together / math.sqrt(len(plan)))
                continue
            cases = [self._cases[at] for at in np.argsort(whole.shares)[-len(self._few_cases) :]]
            own, *alone = in_parallel(partial(self._errors, cases=cases), [{}, *({part: precision} for part in plan)])
            added, own_error = _added_errors(alone, own, together), max(own_error, own.worst)
            sensitivities |= zip(plan.items(), (found.worst for found in alone), strict=True)
            errors |= zip(plan.items(), added.tolist(), strict=True)
            for power in misfits:
                misfits[power] += abs(math.log(np.linalg.norm(added, power) / together))
        power = min(misfits, key=misfits.__getitem__)
        return replace(planner, errors=errors, own_error=own_error, power=power), sensitivities

    def _run_first_plans(self, planner: Planner) -> None:
        """The planner learns from them as from trials."""
        for recipe in recipes(self._choices):
            for _ in range(_CORRECTIONS):
                learnt = self._learnt(planner)
                plan = learnt.plan(self._choices, recipe, AIM * self._margin())
                if learnt.error(plan) < _HARMLESS or _key(plan) in self._measured:
                    break
                self._errors_on_all(plan)

    def _margin(self) -> float:
        near = [found.shares for found in self._measured.values() if _HARMLESS < found.worst < _FAR_BEYOND]
        return round(statistics.median(map(margin_for, near)), 2) if near else _MARGINS[1]

    def _learnt(self, planner: Planner) -> Planner:
        return planner.learnt((dict(plan), found.worst) for plan, found in self._measured.items())

    def _errors_on_all(self, plan: PrecisionPlan) -> Errors:
        if _key(plan) not in self._measured:
            self._measured[_key(plan)] = self._errors(plan, self._cases)
        return self._measured[_key(plan)]

    def _errors(self, plan: PrecisionPlan, cases: Sequence[Case]) -> Errors:
        return errors_of(self._write(self._graph, plan, self._calibration), cases, self._gate)


def _key(plan: PrecisionPlan) -> tuple[tuple[str, str], ...]:
    return tuple(option for option in plan.items() if option[1] != FP32)


def _all_in(precision: str, choices: Choices) -> PrecisionPlan:
    return {part: precision for part, values in choices.items() if precision in values}


def _spread(cases: Sequence[Case], wanted: float, least: int, most: int) -> Sequence[Case]:
    """About `wanted` of the cases, from all over the list and starting with its first."""
    count = min(len(cases), int(np.clip(wanted, least, most)))
    return [cases[index * len(cases) // count] for index in range(count)]


def _added_errors(alone: Sequence[Errors], own: Errors, together: float) -> np.ndarray:
    """What each part adds to the model's own error.

    A rule that counts disagreements, such as top-k, sees nothing of most parts alone. There the noise shares it out.
    """
    added = np.array([found.worst - own.worst for found in alone])
    if added.min() <= 0:
        noise = np.maximum([found.noise - own.noise for found in alone], 1e-16)
        added = together * np.sqrt(noise / noise.sum())
    return added


def margin_for(shares: Sequence[float]) -> float:
    """How far the worst of these errors lies below one that a further sample will seldom pass.

    The tail is taken to be exponential, at the rate of the worst quarter. A normal one is too thin for INT8.
    """
    if len(shares) < 3:
        return _MARGIN_OF_FEW_SAMPLES
    floor, *tail = sorted(shares)[-max(3, len(shares) // 4 + 1) :]
    rare = tail[-1] + (statistics.fmean(tail) - floor) * math.log(1 / (_SELDOM * len(shares)))
    return float(np.clip(tail[-1] / rare if rare else 1, *_MARGINS))
