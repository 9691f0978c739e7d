"""Measuring a model's parts on the search's samples, so that the first plans are nearly right. It runs in a worker."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from optroute.accuracy.gate import AccuracyGate
from optroute.families.mixed_precision.calibration import calibrations, ranges_for
from optroute.families.mixed_precision.forms import PER_CHANNEL_OPSET
from optroute.families.mixed_precision.guide import AIM, placements, recipes
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.planner import Choices, Planner, PrecisionPlan
from optroute.families.mixed_precision.ranges import Ranges, rounded
from optroute.families.mixed_precision.simulation import Errors, errors_of, in_parallel, runs_at_once
from optroute.families.mixed_precision.types import Calibration, Part, Placement, Site, Survey
from optroute.onnx_graph.editing import Graph
from optroute.precisions import FP32, HALVES, INT8, is_int8
from optroute.progress import tell_progress
from optroute.workload import tensors
from optroute.workload.types import Case

_RANGES_SHARE = 0.12
"""The share of the time for finding ranges. Whole plans, of which there are a few, run on the same samples."""
_SAMPLES_FOR_A_PLAN, _ROWS_FOR_A_PLAN = 64, 512
_SAMPLES_FOR_A_PART, _PARTS_SHARE = 8, 0.6
"""Each part is measured alone on at most so many samples, and all parts in at most that share of the time left."""
_ROWS_FOR_A_CHOICE, _CHOICE_SHARE = 32, 0.35
"""So many rows show which calibration or placement has less noise. Each choice may take that share of the time left."""
_SLACK = 1.3
"""One form of a model can run this much slower than the last, so a step starts only if that would fit too."""
_MARGIN_OF_A_GOAL = 0.6
"""A true drop of this share of the goal is shown to meet it about five times in six."""
_HARMLESS = 0.4
"""A precision whose whole plan uses less of the threshold is not measured part by part."""
_LEAST_ERROR, _LEAST_NOISE = 0.01, 1e-16
_CLEARLY_LESS = 0.9
_CORRECTIONS = 2
_MARGINS = (0.6, 0.85)
_MARGIN_OF_FEW_SAMPLES = 0.7
_FAR_BEYOND = 3.0
"""Plans whose error lies between `_HARMLESS` and this are like those at the edge, and set the margin."""
_SELDOM = 0.002
Sensitivities = dict[tuple[str, str], float]
_Form = tuple[PrecisionPlan, Calibration, Placement]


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
        sites: Sequence[Site],
        write: Callable[[Graph, PrecisionPlan, Calibration, Placement], Graph],
        cases: Sequence[Case],
        gate: AccuracyGate,
        ends: float = math.inf,
    ) -> None:
        """`write` gives a plan in a form that runs on the CPU. `ends` is a reading of `time.monotonic`."""
        self._graph, self._parts = graph.at_opset(PER_CHANNEL_OPSET), parts
        self._choices = {part.name: part.choices for part in parts}
        self._write, self._gate, self._sites = write, gate, sites
        self._placement = placements(site.kind for site in sites)[0]
        has_int8 = any(is_int8(value) for part in parts for value in part.choices)
        self._harmless = HALVES if gate.goal and has_int8 else ()
        """Beside INT8, a half precision that does not overflow hardly moves a score, and it is slow to simulate."""
        self._cases = sorted(cases, key=attrgetter("digest"))
        self._started, self._ends = time.monotonic(), ends
        self._seconds_to_load = self._seconds_a_sample = self._slowest_form = 0.0
        """Finding ranges is slower than any form, so its pace counts only until one has run."""
        self._calibration = Calibration()
        self._measured: dict[tuple[tuple[str, str], ...], Errors] = {}
        """Whole plans, on all the samples."""

    def run(self) -> Survey:
        planner, ranges = self._measure_ranges()
        choices = planner.in_range(self._choices)
        self._calibrate(choices, ranges)
        site_errors = self._measure_sites(choices)
        planner, sensitivities = self._measure_sensitivities(planner, choices)
        self._run_first_plans(planner)
        margin, samples = self._margin(), len(self._cases)
        return Survey(self._learnt(planner), margin, self._calibration, sensitivities, samples, site_errors)

    def _measure_ranges(self) -> tuple[Planner, Ranges]:
        graph, parts = self._graph, self._parts
        nodes = (node for part in parts if any(map(is_int8, part.choices)) for node in part.nodes)
        layers = {node for node in nodes if channel_axis(graph, graph.producers[node]) is not None}
        ranges = ranges_for(graph, parts, layers, self._sites)
        began, rows, count, step = time.monotonic(), 0, 0, runs_at_once()
        until = began + _RANGES_SHARE * (self._ends - self._started)
        while cases := self._cases[count : count + step]:
            in_parallel(lambda case: ranges.observe(tensors.load(case.inputs)), cases)
            rows, count = rows + sum(case.rows for case in cases), count + len(cases)
            self._tell_progress()
            self._seconds_a_sample = (time.monotonic() - began) / count
            if time.monotonic() + step * self._seconds_a_sample > until or (
                count >= _SAMPLES_FOR_A_PLAN and rows >= _ROWS_FOR_A_PLAN
            ):
                break
        self._cases, self._seconds_to_load = self._cases[:count], began - self._started
        work = {part.name: ranges.work(part) for part in parts}
        total = sum(work.values())
        planner = Planner(
            kinds={part.name: part.kind for part in parts},
            work={name: each / total for name, each in work.items()},
            largest={part.name: ranges.largest(part) for part in parts},
            borders={pair: each / total for pair, each in ranges.borders(parts).items()},
        )
        return planner, ranges

    def _calibrate(self, choices: Choices, ranges: Ranges) -> None:
        """Keep the calibration that has the least error when every layer is INT8.

        The plainest stays unless another is clearly better, since one ruined layer leaves the rest to chance.
        """
        scalings = list(dict.fromkeys(value for values in choices.values() for value in values if is_int8(value)))
        candidates = calibrations(self._graph, ranges)
        self._calibration = candidates[0]
        if scalings and (count := self._samples_that_fit(len(candidates), _CHOICE_SHARE, self._few_samples())):
            forms = [(_all_in(scalings[-1], choices), each, self._placement) for each in candidates]
            noises = [found.noise for found in self._errors(forms, self._cases[:count])]
            self._calibration = candidates[int(np.argmin([_CLEARLY_LESS * noises[0], *noises[1:]]))]

    def _measure_sites(self, choices: Choices) -> dict[str, float]:
        """Switch each kind of site in which the first placements differ, with every layer in INT8."""
        likely = placements(site.kind for site in self._sites)
        kinds = sorted(frozenset().union(*(each ^ self._placement for each in likely)))
        if not kinds or not (count := self._samples_that_fit(len(kinds) + 1, _CHOICE_SHARE, self._few_samples())):
            return {}
        switched = [self._placement, *(self._placement ^ {kind} for kind in kinds)]
        forms = [(_all_in(INT8, choices), self._calibration, placement) for placement in switched]
        own, *others = self._errors(forms, self._cases[:count])
        ratios = (max(other.noise, _LEAST_NOISE) / max(own.noise, _LEAST_NOISE) for other in others)
        return {kind: rounded(math.sqrt(ratio)) for kind, ratio in zip(kinds, ratios, strict=True)}

    def _measure_sensitivities(self, planner: Planner, choices: Choices) -> tuple[Planner, Sensitivities]:
        """Lower each part alone, on the samples that suffer most when all are lowered.

        Where that does not fit in the time, the parts of one type of layer are lowered together. Failing that, parts
        share a whole plan's error as they did in another precision.
        """
        errors: Sensitivities = {}
        sensitivities: Sensitivities = {}
        misfits, own_error, shares = dict.fromkeys((2, 1), 0.0), 0.0, dict.fromkeys(choices, 1.0)
        precisions = dict.fromkeys(value for values in choices.values() for value in values if value != FP32)
        measurable = (precision for precision in precisions if precision not in self._harmless)
        wholes = {precision: self._errors_on_all(_all_in(precision, choices)) for precision in measurable}
        for precision in precisions:
            whole, plan = wholes.get(precision), _all_in(precision, choices)
            together = max(whole.worst if whole else float(precision in wholes), _LEAST_ERROR)
            groups, count = self._groups_that_fit(plan)
            if not whole or not count or together < _HARMLESS:
                scale = together / math.hypot(*(shares[part] for part in plan))
                errors |= {(part, precision): scale * shares[part] for part in plan}
                continue
            cases = [self._cases[at] for at in np.argsort(whole.shares)[-count:]]
            own, *alone = self._errors([(group, self._calibration, self._placement) for group in [{}, *groups]], cases)
            added, own_error = _added_errors(alone, own, together, bool(self._gate.goal)), max(own_error, own.worst)
            for group, found, error in zip(groups, alone, added.tolist(), strict=True):
                errors |= dict.fromkeys(group.items(), error / math.sqrt(len(group)))
                if len(group) == 1:
                    sensitivities |= dict.fromkeys(group.items(), error if self._gate.goal else found.worst)
            typical = math.sqrt(np.square(added).sum() / len(plan))
            shares |= {part: errors[part, precision] / typical for part in plan}
            for power in misfits:
                misfits[power] += abs(math.log(np.linalg.norm(added, power) / together))
        power = min(misfits, key=misfits.__getitem__)
        return replace(planner, errors=errors, own_error=own_error, power=power), sensitivities

    def _groups_that_fit(self, plan: PrecisionPlan) -> tuple[list[PrecisionPlan], int]:
        """The plan in pieces, and on how many samples they can all run."""
        by_type: dict[str, PrecisionPlan] = {}
        for part in (part for part in self._parts if part.name in plan):
            by_type.setdefault(part.layer_type, {})[part.name] = plan[part.name]
        for groups in ([dict([option]) for option in plan.items()], list(by_type.values())):
            if count := self._samples_that_fit(len(groups) + 1, _PARTS_SHARE, _SAMPLES_FOR_A_PART):
                return groups, count
        return [], 0

    def _run_first_plans(self, planner: Planner) -> None:
        """The planner learns from them as from trials."""
        for recipe in recipes(self._choices):
            for _ in range(_CORRECTIONS):
                learnt = self._learnt(planner)
                plan = learnt.plan(self._choices, recipe, AIM * self._margin())
                plan = {part: precision for part, precision in plan.items() if precision not in self._harmless}
                if learnt.error(plan) < _HARMLESS or _key(plan) in self._measured:
                    break
                self._errors_on_all(plan)

    def _margin(self) -> float:
        if self._gate.goal:
            return _MARGIN_OF_A_GOAL
        near = [found.shares for found in self._measured.values() if _HARMLESS < found.worst < _FAR_BEYOND]
        return round(statistics.median(map(margin_for, near)), 2) if near else _MARGINS[1]

    def _learnt(self, planner: Planner) -> Planner:
        return planner.learnt((dict(plan), found.worst) for plan, found in self._measured.items())

    def _errors_on_all(self, plan: PrecisionPlan) -> Errors | None:
        """None if there is no time for it."""
        if _key(plan) not in self._measured and self._samples_that_fit(1, 1.0, len(self._cases)) == len(self._cases):
            form = plan, self._calibration, self._placement
            self._measured[_key(plan)] = self._errors([form], self._cases, scored=True)[0]
        return self._measured.get(_key(plan))

    def _errors(self, forms: Sequence[_Form], cases: Sequence[Case], scored: bool = False) -> list[Errors]:
        at_once = min(runs_at_once(), len(forms))

        def measured(form: _Form) -> Errors:
            began = time.monotonic()
            found = errors_of(self._write(self._graph, *form), cases, self._gate, scored)
            self._seconds_to_load = (time.monotonic() - began - found.seconds) / at_once
            self._slowest_form = self._seconds_a_sample = max(self._slowest_form, found.seconds / len(cases) / at_once)
            self._tell_progress()
            return found

        return in_parallel(measured, forms)

    def _few_samples(self) -> int:
        return min(_SAMPLES_FOR_A_PART, math.ceil(_ROWS_FOR_A_CHOICE / max(1, self._cases[0].rows)))

    def _samples_that_fit(self, plans: int, share: float, most: int) -> int:
        """On how many samples so many plans can run, in that share of the time left."""
        seconds = share * (self._ends - time.monotonic()) / plans / _SLACK - self._seconds_to_load
        return int(np.clip(seconds / max(self._seconds_a_sample, 1e-9), 0, min(most, len(self._cases))))

    def _tell_progress(self) -> None:
        tell_progress((time.monotonic() - self._started) / (self._ends - self._started))


def _key(plan: PrecisionPlan) -> tuple[tuple[str, str], ...]:
    return tuple(option for option in plan.items() if option[1] != FP32)


def _all_in(precision: str, choices: Choices) -> PrecisionPlan:
    return {part: precision for part, values in choices.items() if precision in values}


def _added_errors(alone: Sequence[Errors], own: Errors, together: float, has_goal: bool) -> np.ndarray:
    """What each part adds to the model's own error.

    A goal, or a rule such as top-k, counts disagreements and sees nothing of most parts alone.
    There the noise shares the error out.
    """
    added = np.array([found.worst - own.worst for found in alone])
    if has_goal or added.min() <= 0:
        noise = np.maximum([found.noise - own.noise for found in alone], _LEAST_NOISE)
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
