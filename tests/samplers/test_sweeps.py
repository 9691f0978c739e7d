import numpy as np
import pytest

import optroute
from optroute import Knob, Space
from optroute.samplers.history import History, Observation
from optroute.samplers.sweeps import FastSampler, FullSampler, MixedFastSampler, MixedSampler
from optroute.space import sweep
from optroute.space.expression import Expression
from tests.support.routes import CATALOGUE, EXAMPLE

FAST = "on/2 on/0 on/1 off/2"
SWITCHES = Space(Knob(f"k{index}", [0, 1]) for index in range(200))


def swept(sampler, times=(), expression=EXAMPLE):
    """Each route takes the next of `times`, and None fails the accuracy check."""
    remaining = iter(times)

    def objective(route):
        if (time := next(remaining, 10)) is None:
            raise optroute.AccuracyFailed
        return time

    space = Space(Expression.parse(expression).knobs(CATALOGUE))
    trials = optroute.minimize(objective, space, sampler, trials=100).trials
    assert len(trials) <= sweep.most_routes(sampler, space)
    return " ".join("/".join(map(str, trial.route.values())) for trial in trials)


@pytest.mark.parametrize(
    ("sampler", "times", "expected"),
    [
        ("fast", (10, 9, 11, 8), FAST),
        ("full", (), "on/2 on/0 on/1 off/0 off/1 off/2"),
        ("mixed", (10, 9, 11, 8), f"{FAST} off/0 off/1"),
        ("mixed", (10, 9, 9.5, 11), FAST),
        ("mixed", (10, 9, 11, 10), FAST),
        ("mixed", (None, 9, 11, 8), FAST),
        ("mixed", (10, 9, 11, None), FAST),
        ("mixed-fast", (10, 9, 11, 8), f"{FAST} off/0"),
        ("mixed-fast", (10, 9, 8, 8), f"{FAST} off/1"),
    ],
)
def test_the_order_is_that_of_trtexec(sampler, times, expected):
    assert swept(sampler, times) == expected


def test_a_default_that_is_not_listed_is_tried_once_and_joins_no_combination():
    expression = "-fuse=[on|off] -gen:Wide=on -gen:tiles=[0|1]"
    assert swept("fast", (), expression) == "on/on/2 on/on/0 on/on/1 off/on/2"
    assert swept("full", (), expression) == "on/on/2 on/on/0 on/on/1 off/on/0 off/on/1"


def test_mixed_fast_counts_down_with_the_best_knob_in_the_top_bit():
    routes = swept("mixed-fast", (10, 7, 8, 9), "-fuse=[off] -fuse:conv=[off] -gemm:fp16_acc=[off]")
    assert routes.split()[4:] == ["off/off/off", "on/off/off", "off/on/off", "off/off/on"]


@pytest.mark.parametrize(("sampler", "knobs"), [(MixedSampler, 10), (MixedFastSampler, 7)])
def test_the_second_phase_waits_for_the_first_and_keeps_the_best_knobs(sampler, knobs):
    singles = list(sweep.fast_keys(SWITCHES))
    seen = [Observation(key, 1000.0 - number) for number, key in enumerate(singles)]
    assert sampler().propose(History(SWITCHES, seen[:-1], pending=singles[-1:])) is None
    history = History(SWITCHES, seen)
    second = set(filter(history.is_new, sampler().candidates(history, np.random.default_rng(0))))
    assert len(second) == 2**knobs - 1 - knobs
    assert not any(any(key[knobs:]) for key in second)


def test_full_steps_over_a_forbidden_half_of_a_vast_space():
    space = Space([Knob("first", ["a", "b"], "b"), *SWITCHES], forbid=[{"first": "a"}])
    key = FullSampler().propose(History(space, [Observation(space.default_key, 1.0)]))
    assert space.changes(key) == {"k199": 1}


def test_an_older_study_does_not_shorten_a_sweep():
    space = Space(SWITCHES.knobs[:2])
    older = [Observation(key, 1.0) for key in sweep.fast_keys(space)]
    assert FastSampler().propose(History(space, older[:1], prior=older)) == (0, 1)
