"""What every sampler promises."""

import pytest

import optroute
from optroute import Knob, Space, samplers
from optroute.samplers.history import History, Observation

SEARCHING = [name for name in samplers.NAMES if samplers.make_sampler(name).fills_space]
SPACE = Space([Knob(f"k{index}", ["a", "b", "c"], default="b") for index in range(6)])


def cost(route):
    if route["k0"] == "c":
        raise optroute.BuildFailed
    return 10 - sum(value == "a" for value in route.values())


def routes(sampler, space=SPACE, **options):
    return [trial.key for trial in optroute.minimize(cost, space, sampler, **options).trials]


@pytest.mark.parametrize("sampler", samplers.NAMES)
def test_the_default_comes_first_no_route_twice_and_a_seed_repeats(sampler):
    tried = routes(sampler, trials=30, seed=1)
    assert tried[0] == SPACE.default_key
    assert len(set(tried)) == len(tried)
    assert routes(sampler, trials=30, seed=1) == tried


@pytest.mark.parametrize("sampler", SEARCHING)
def test_a_used_up_space_ends_the_search(sampler):
    space = Space(SPACE.knobs[:2], forbid=[{"k0": "a", "k1": "a"}])
    assert sorted(routes(sampler, space, trials=50, seed=0)) == list(space.allowed_keys())


@pytest.mark.parametrize("sampler", SEARCHING)
def test_routes_in_progress_are_not_proposed_again(sampler):
    made, pending = samplers.make_sampler(sampler, 0), []
    for _ in range(12):
        pending.append(made.propose(History(SPACE, [Observation(SPACE.default_key, 10.0)], tuple(pending))))
    assert len({SPACE.default_key, *pending} - {None}) == 13


@pytest.mark.parametrize("sampler", SEARCHING)
def test_a_resumed_study_does_not_replay_its_start(sampler, tmp_path):
    start = routes(sampler, trials=12, seed=1, study=tmp_path)
    whole = routes(sampler, trials=20, seed=1, study=tmp_path)
    assert (whole[:12], len(set(whole))) == (start, 20)


@pytest.mark.parametrize("sampler", sorted(set(SEARCHING) - {"random"}))
def test_failures_teach(sampler):
    def fragile(route):
        if "a" in (route["k0"], route["k1"]):
            raise optroute.BuildFailed
        return 1.0 + sum(value != "c" for value in route.values())

    late = optroute.minimize(fragile, SPACE, sampler, trials=60, seed=0).trials[30:]
    assert sum(bool(trial.failure) for trial in late) <= 11  # At random, 17 would fail.


@pytest.mark.parametrize("sampler", ["auto", "tpe", "cma", "genetic"])
def test_costs_that_were_mixed_anew_replace_the_old_ones(sampler):
    made, keys = samplers.make_sampler(sampler, 0), routes("random", trials=80, seed=0)
    proposals = []
    for wanted in (0, 2):
        seen = [Observation(key, 1.0 + sum(value != wanted for value in key)) for key in keys]
        proposals = [made.propose(History(SPACE, seen, [SPACE.default_key] * extra)) for extra in range(5)]
    assert sum(key.count(2) - key.count(0) for key in proposals) > 2


@pytest.mark.parametrize("sampler", SEARCHING)
@pytest.mark.parametrize("knobs", [[], [Knob("only", [1])], [Knob("one", [1]), Knob("two", [1, 2])]])
def test_a_space_with_little_or_nothing_to_choose(sampler, knobs):
    space = Space(knobs)
    assert len(optroute.minimize(lambda route: 1.0, space, sampler, trials=5).trials) == space.size
