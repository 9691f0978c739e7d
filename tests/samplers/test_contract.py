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
