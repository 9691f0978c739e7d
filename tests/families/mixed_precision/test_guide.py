"""The search up to the threshold, against made-up parts whose true errors are known."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.families.mixed_precision.analysis import margin_for
from optroute.families.mixed_precision.guide import PREFIX, PrecisionGuide
from optroute.families.mixed_precision.planner import Planner
from optroute.space import Knob, Space

PARTS = [f"linear.{number}" for number in range(20)]
CHOICES = dict.fromkeys(PARTS, ("fp32", "int8"))
SPACE = Space([Knob(PREFIX + part, values) for part, values in CHOICES.items()])
ERRORS = {part: 0.1 + 0.02 * number for number, part in enumerate(PARTS)}
ROLES = {part: "wide" if number % 2 else "narrow" for number, part in enumerate(PARTS)}
MARGIN = 0.8


def planner_for(errors):
    options = {(part, "int8"): error for part, error in errors.items()}
    return Planner(dict.fromkeys(PARTS, "linear"), dict.fromkeys(PARTS, 0.05), errors=options)


def tried(route, savings):
    lowered = [part for part in PARTS if route[PREFIX + part] == "int8"]
    error, latency = math.hypot(*map(ERRORS.get, lowered)), 1 - sum(map(savings.get, lowered))
    accuracy = {"outputs": {"y": {"error": error, "threshold": 1.0}}}
    costs = (latency,) if error <= MARGIN else ()
    return SimpleNamespace(route=route, costs=costs, metrics={"latency": latency}, accuracy=accuracy, error=error)


def search(planner, savings, most):
    guide = PrecisionGuide(planner, ROLES, MARGIN)
    trials = [tried(route, savings) for route in (SPACE.default, next(guide.first(SPACE)))]
    while len(trials) < most:
        known = [trial.route for trial in trials]
        if not (route := next((route for route in guide.further(SPACE, trials) if route not in known), None)):
            break
        trials.append(tried(route, savings))
    return trials


@given(st.lists(st.floats(1e-3, 30), min_size=20, max_size=20), st.floats(0.01, 2))
def test_a_plan_keeps_within_its_allowance_and_leaves_no_room_for_another_part(errors, allowed):
    planner = planner_for(dict(zip(PARTS, errors, strict=True)))
    plan = planner.plan(CHOICES, {"int8"}, allowed)
    assert planner.error(plan) <= allowed * 1.0001
    assert all(planner.error(plan | {part: "int8"}) > allowed * 0.9999 for part in PARTS if plan[part] == "fp32")


@pytest.mark.parametrize("misjudged_by", [0.4, 2.5])
def test_the_size_of_an_error_corrects_the_measurements_within_a_few_trials(misjudged_by):
    planner = planner_for({part: misjudged_by * error for part, error in ERRORS.items()})
    trials = search(planner, dict.fromkeys(PARTS, 0.03), 5)
    assert not 0.85 * MARGIN < trials[1].error <= MARGIN
    assert min((trial for trial in trials if trial.costs), key=lambda trial: trial.costs).error > 0.85 * MARGIN


def test_int8_is_dropped_for_the_role_that_it_slows():
    savings = {part: 0.03 if ROLES[part] == "wide" else -0.05 for part in PARTS}
    trials = search(planner_for(ERRORS), savings, 6)
    best = min((trial for trial in trials if trial.costs), key=lambda trial: trial.costs)
    assert {ROLES[part] for part in PARTS if best.route[PREFIX + part] == "int8"} == {"wide"}


def test_neighbouring_convolutions_leave_int8_together():
    """The second is too sensitive. Alone in FP32, it would have a costly border with the first."""
    planner = planner_for(dict.fromkeys(PARTS, 0.01) | {PARTS[1]: 5.0})
    joined = replace(planner, borders={(PARTS[0], PARTS[1]): 0.2, (PARTS[1], PARTS[2]): 0.01})
    for each, expected in ((planner, PARTS[1:2]), (joined, PARTS[:2])):
        assert [part for part, value in each.plan(CHOICES, {"int8"}, MARGIN).items() if value == "fp32"] == expected


def test_a_samplers_route_keeps_its_other_knobs_and_takes_the_best_plan():
    trials = search(planner := planner_for(ERRORS), dict.fromkeys(PARTS, 0.03), 2)
    amended = PrecisionGuide(planner, ROLES, MARGIN).amended({**SPACE.default, "threads": 2}, trials)
    assert amended == {**trials[1].route, "threads": 2}


@pytest.mark.parametrize("spread", [0.02, 0.2])
def test_a_plan_at_the_margin_seldom_fails_on_the_next_sample(spread):
    errors = np.random.default_rng(0).lognormal(0, spread, (2000, 25))
    margins = np.array([margin_for(seen) for seen in errors[:, 1:]])
    assert np.mean(errors[:, 0] * margins / errors[:, 1:].max(axis=1) > 1) < 0.005
    assert (np.median(margins) > 0.8) == (spread < 0.1)


def test_a_placement_that_was_built_is_not_built_again_beside_another_knob():
    space = Space([*SPACE, Knob("qdq:attention", [False, True]), Knob("other", [0, 1])])
    guide = PrecisionGuide(planner_for(dict.fromkeys(PARTS, 0.01)), dict.fromkeys(PARTS, "linear"), MARGIN)
    plan = space.default | next(guide.first(space))

    def seen(cost, changes):
        return SimpleNamespace(route=plan | changes, costs=(cost,), metrics={"latency": cost}, accuracy={"outputs": {}})

    def tries_it_without_attention(*trials):
        routes = guide.further(space, [seen(3, space.default), *trials])
        return plan | {"other": 1, "qdq:attention": False} in routes

    assert tries_it_without_attention(seen(1, {"other": 1}))
    assert not tries_it_without_attention(seen(1, {"other": 1}), seen(2, {"qdq:attention": False}))
