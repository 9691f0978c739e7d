"""Other knobs are searched on top of the fastest form."""

from types import SimpleNamespace

from optroute.families.graph.guide import FormGuide
from optroute.space import Knob, Space

SPACE = Space([Knob("graph:attention", ["original", "plain", "opset23"]), Knob("a", [0, 1, 2])])


def trials(*results):
    routes = (({"graph:attention": form, "a": a}, cost) for form, a, cost in results)
    return [SimpleNamespace(route=route, costs=(cost,) if cost else ()) for route, cost in routes]


def test_what_gained_on_the_original_is_tried_on_the_fastest_form():
    seen = trials(("original", 0, 10), ("plain", 0, 8), ("opset23", 0, 9), ("original", 1, 7), ("original", 2, None))
    assert list(FormGuide().further(SPACE, seen)) == [{"graph:attention": "plain", "a": 1}]


def test_a_form_that_loses_or_fails_is_not_built_on():
    seen = trials(("original", 0, 10), ("plain", 0, 10.5), ("opset23", 0, None), ("original", 1, 9))
    assert list(FormGuide().further(SPACE, seen)) == []
    assert FormGuide().amended({"graph:attention": "plain", "a": 2}, seen) == {"graph:attention": "original", "a": 2}


def test_a_samplers_route_takes_the_form_of_the_best_trial():
    seen = trials(("original", 0, 10), ("plain", 0, 8))
    assert FormGuide().amended({**SPACE.default, "a": 2}, seen) == {"graph:attention": "plain", "a": 2}


def test_a_loser_is_not_tried_again_and_a_pinned_knob_counts_as_given():
    space = Space([*SPACE, Knob("graph:tokens", ["needed"])])
    seen = trials(("original", 0, 10), ("plain", 0, 8), ("original", 1, 7), ("original", 2, 30))
    for trial in seen:
        trial.route["graph:tokens"] = "needed"
    assert list(FormGuide().further(space, seen)) == [{"graph:attention": "plain", "graph:tokens": "needed", "a": 1}]
