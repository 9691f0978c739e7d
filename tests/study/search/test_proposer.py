import pytest

import optroute
from optroute.backends.base import Backend
from optroute.families.graph.guide import FormGuide


@pytest.fixture(autouse=True)
def _guided(monkeypatch):
    monkeypatch.setattr(Backend, "guide", lambda self: FormGuide())


FORMS = [optroute.Knob(f"graph:{number}", ["original", "plain"]) for number in range(6)]
PLAIN = {knob.name: "plain" for knob in FORMS}


def cost(route):
    return 10 - sum(route[name] == "plain" for name in PLAIN)


@pytest.mark.parametrize(("sampler", "seed"), [("auto", 0), ("auto", 2), ("tpe", 0)])
def test_no_trial_leaves_the_best_form_while_other_knobs_have_routes_left(sampler, seed):
    space = optroute.Space([*FORMS, *(optroute.Knob(f"idle{number}", [0, 1]) for number in range(12))])
    result = optroute.minimize(cost, space, sampler=sampler, trials=25, first=[PLAIN], seed=seed)
    assert [cost(trial.route) for trial in result.trials[1:]] == [4] * 24


@pytest.mark.parametrize("sampler", ["auto", "tpe", "cma", "genetic"])
def test_a_space_of_guided_knobs_alone_is_still_searched(sampler):
    assert len(optroute.minimize(cost, optroute.Space(FORMS), sampler=sampler, trials=14, seed=0).trials) == 14
