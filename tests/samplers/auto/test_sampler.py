import math
from dataclasses import replace

import numpy as np
import pytest

import optroute
from optroute import Knob, Space, samplers
from optroute.samplers.history import History, Observation
from tests.support.landscapes import Planted

SWITCHES = Space(Knob(f"k{index}", [0, 1]) for index in range(30))


def drive(space, observe, trials, concurrency=1, seconds_left=None):
    """A search in which `concurrency` routes are always being built."""
    sampler, seen, pending = samplers.make_sampler("auto", 0), [], []
    while len(seen) < trials:
        while len(pending) < (concurrency if seen else 1) and len(seen) + len(pending) < trials:
            left = None if seconds_left else trials - len(seen) - len(pending)
            pending.append(sampler.propose(History(space, seen, tuple(pending), left, seconds_left)))
        seen.append(observe(pending.pop(0)))
    return seen


def rugged(key):
    """Every knob from the fourth on has a small effect, so the search stays busy."""
    return math.exp(sum(0.02 * math.sin(at**2) * value for at, value in enumerate(key) if at > 2))


def test_it_beats_the_stock_samplers_on_a_planted_landscape():
    landscapes = [Planted.drawn(seed) for seed in range(10)]
    scores = {
        name: np.mean([land.score(land.search(45, seed, name)) for seed, land in enumerate(landscapes)])
        for name in ("auto", "tpe", "cma", "genetic", "random")
    }
    assert scores["auto"] > max(0.75, *(score + 0.1 for name, score in scores.items() if name != "auto"))
    assert min(scores.values()) >= scores["random"] - 0.05


def test_it_follows_ordered_numbers_and_their_interactions_however_they_are_listed():
    sizes = ["64", "8", "256", "16", "2", "128", "4", "32"]
    space = Space([Knob("rows", sizes, "2"), Knob("columns", sizes, "2"), Knob("unroll", range(500), 3)])

    def cost(route):
        rows, columns = (math.log2(int(route[name])) for name in ("rows", "columns"))
        return 10 + (rows + columns - 10) ** 2 + 0.3 * (rows - columns - 2) ** 2 + ((route["unroll"] - 330) / 100) ** 2

    assert optroute.minimize(cost, space, trials=45, seed=0).best.value < 10.5


def test_a_short_noisy_study_with_many_builds_at_once_gains():
    gains = []
    for seed in range(6):
        land = Planted.drawn(seed, knobs=10, helpful=3, harmful=3, failing=0, noise=0.03)
        objective, space = land.objective(seed), land.space
        seen = drive(space, lambda key, f=objective, s=space: Observation(key, f(s.decode(key))), 15, concurrency=6)
        best = min(seen, key=lambda observation: observation.cost)
        gains.append(land.log_latency(space.decode(best.key)) / sum(min(0, size) for size in land.effects.values()))
    assert np.mean(gains) > 0.5


@pytest.mark.parametrize("cause", [(0,), (0, 1)])
def test_it_stops_paying_for_a_value_or_a_pair_that_fails(cause):
    def observe(key):
        fails = all(key[at] for at in cause)
        return Observation(key, None, "build") if fails else Observation(key, rugged(key) * 0.8 ** (key[0] + key[1]))

    assert sum(seen.cost is None for seen in drive(SWITCHES, observe, 60)[30:]) <= 2


def test_it_stops_paying_for_slow_builds():
    seen = drive(SWITCHES, lambda key: Observation(key, rugged(key), seconds=600 if key[0] else 60), 50, 1, 1e5)
    assert sum(observation.key[0] for observation in seen) <= 10  # A knob that costs nothing is on in about 20.


def test_it_buys_no_trials_that_are_quick_to_build_and_known_to_lose():
    """As TensorRT's optimisation level 0 is."""

    def observe(key):
        loss = 1.3 + 1.5 * (rugged(key[::-1]) * 100 % 1) if key[0] else 1
        return Observation(key, loss * rugged(key), seconds=1 if key[0] else 30)

    assert sum(observation.key[0] for observation in drive(SWITCHES, observe, 40, 4, 1e4)[15:]) <= 3


def test_a_duplicate_teaches_that_its_changes_do_nothing():
    default, duplicate = SWITCHES.default_key, (1,) * 3 + (0,) * 27
    sampler = samplers.make_sampler("auto", 0)
    seen = [
        *drive(SWITCHES, lambda key: Observation(key, rugged(key)), 6),
        Observation(duplicate, 1.0, same_as=default),
    ]
    for _ in range(15):
        key = sampler.propose(History(SWITCHES, seen))
        seen.append(Observation(key, rugged(key)))
    assert sum(sum(observation.key[:3]) for observation in seen[7:]) <= 2


def test_an_unlikely_knob_is_tried_less_and_still_found():
    space = Space(knob.replace(prior=0.05 if at < 15 else 1) for at, knob in enumerate(SWITCHES))
    result = optroute.minimize(lambda route: 2 - route["k3"] + 0.1 * route["k20"], space, trials=40, seed=0)
    early = np.sum([trial.key for trial in result.trials[:8]], axis=0)
    assert early[:15].sum() < 0.6 * early[15:].sum()
    assert result.best.route["k3"] == 1


@pytest.mark.parametrize("noise", [0, 0.01])
def test_over_many_seeds_the_recommended_route_keeps_the_gain_and_is_shorter_than_the_fastest(noise):
    land = Planted(40, {"k3": -0.2, "k11": -0.1, "k5": 0.3}, frozenset(), noise)
    results = [land.search(50, seed) for seed in range(10)]
    lengths = np.array([len(result.best.changes) for result in results])
    assert [land.score(result) for result in results] == [1] * 10
    assert np.all(lengths <= [len(min(r.trials, key=lambda t: (t.value, len(t.changes))).changes) for r in results])
    assert (lengths <= (6 if noise else 2)).sum() >= 7


@pytest.mark.parametrize(("sampler", "last_gain", "kept"), [("full", 0, 1), ("auto", 0, 1), ("full", -0.02, 2)])
def test_the_confirmation_delivers_the_shortest_route_that_is_as_fast(sampler, last_gain, kept):
    land = Planted(5, {"k0": -0.1, "k4": last_gain}, frozenset(), noise=0.0005)
    for seed in range(3):
        assert len(land.search(32, seed, sampler, confirm=True).best.changes) == kept


def test_without_noise_the_true_minimum_is_recommended():
    for seed in range(3):
        result = optroute.minimize(lambda route: rugged(route.values()), SWITCHES, trials=25, seed=seed)
        assert result.best.value == min(trial.value for trial in result.trials)


def test_an_older_study_gives_a_head_start_and_is_not_trusted(tmp_path):
    old = Planted(60, {"k1": -0.1, "k2": -0.1, "k3": -0.1, "k4": -0.1, "k5": 0.3, "k6": 0.2}, frozenset({"k7", "k8"}))
    old.search(50, 0, study=tmp_path)
    new = replace(old, effects={**old.effects, "k4": 0.1, "k9": -0.1})
    result = new.search(25, 1, from_=tmp_path)
    assert new.score(result) > 0.95
    assert sum(bool(trial.failure) for trial in result.trials) <= 2


def test_a_forbidden_peak_is_not_climbed():
    space = Space(SWITCHES, forbid=[{"k0": 1, "k1": 1}])
    result = optroute.minimize(lambda r: 9 - 3 * r["k0"] - 2 * r["k1"] - r["k2"], space, trials=30, seed=0)
    assert result.best.changes == {"k0": 1, "k2": 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cost",
    [
        lambda route: 0,
        lambda route: route["k0"] - route["k1"],
        lambda route: 1e30 if route["k0"] else sum(route.values()) - 2 * route["k1"],
        lambda route: 1e-300 * (3 - route["k1"]),
        lambda route: -1e300 * (1 + route["k1"]),
    ],
)
def test_odd_costs_are_minimised(cost):
    result = optroute.minimize(cost, Space(SWITCHES.knobs[:8]), trials=25, seed=0)
    assert result.best.value == cost({**dict.fromkeys(result.best.route, 0), "k1": 1})
    assert all(math.isfinite(effect.high) for effect in result.importance.effects)


def test_it_proposes_from_a_history_too_long_to_fit_whole():
    keys = map(tuple, np.random.default_rng(0).integers(2, size=(1500, 30)).tolist())
    seen = [Observation(key, None, "build") if key[0] else Observation(key, rugged(key)) for key in keys]
    history = History(SWITCHES, [Observation(SWITCHES.default_key, 1.0), *seen])
    key = samplers.make_sampler("auto", 0).propose(history)
    assert not key[0]
    assert rugged(key) < min(observation.cost or 9 for observation in seen)


def test_a_cost_that_reaches_zero_is_confirmed_with_a_warning():
    result = optroute.minimize(lambda route: route["a"], Space([Knob("a", [1, 0])]), trials=2, confirm=True)
    assert any("from 1 to 0" in warning for warning in result.record["warnings"])


def test_fresh_timings_let_a_shorter_route_win_although_noise_hides_that_it_is_as_fast():
    land = Planted(5, {"k0": -0.1}, frozenset(), noise=0.01)
    assert sum(len(land.search(32, seed, "full", confirm=True).best.changes) == 1 for seed in range(8)) >= 5
