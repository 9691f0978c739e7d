import json
import math
import subprocess
import sys

import numpy as np
import pytest

import optroute
from optroute import Knob, Space
from optroute.samplers.auto.importance import explain
from optroute.samplers.history import History, Observation
from optroute.samplers.importance import Importance
from tests.support.landscapes import Planted

LAND = Planted(20, {"k3": -0.2, "k5": 0.3}, frozenset({"k7"}))


@pytest.mark.parametrize("sampler", ["auto", "random"])
def test_effects_and_causes_are_found_whatever_the_sampler(sampler):
    importance = LAND.search(50, 1, sampler).importance
    assert [(effect.knob, effect.value) for effect in importance.effects] == [("k5", True), ("k3", True)]
    for effect in importance.effects:
        assert effect.low < math.exp(-LAND.effects[effect.knob]) < effect.high < 1.15 * effect.low
    assert [(cause.text, cause.failure) for cause in importance.causes] == [("k7=True", "build")]


def test_noise_alone_seldom_shows_an_effect():
    land = Planted(20, {}, frozenset(), noise=0.03)
    assert sum(len(land.search(40, seed, "random").importance.effects) for seed in range(5)) <= 3  # Of 100 changes.


def test_a_pair_of_ranges_is_named_as_a_cause():
    def cost(route):
        if route["tile"] > 32 and route["stages"] > 2:
            raise optroute.AccuracyFailed
        return 1.0

    space = Space([Knob("tile", [16, 32, 64, 128]), Knob("stages", [1, 2, 3, 4]), *LAND.space.knobs[:4]])
    (cause,) = optroute.minimize(cost, space, "random", trials=80, seed=0).importance.causes
    assert (cause.text, cause.failure) == ("tile=64|128 with stages=3|4", "accuracy")


def test_a_cause_counts_only_its_own_kind_of_failure():
    def cost(route):
        if route["k0"] or route["k1"]:
            raise optroute.BuildFailed if route["k0"] and route["k2"] else optroute.AccuracyFailed
        return 1.0

    result = optroute.minimize(cost, LAND.space, "random", trials=60, seed=0)
    (cause,) = (cause for cause in result.importance.causes if cause.text == "k1=True")
    assert cause.trials == sum(trial.route["k1"] and trial.failure == cause.failure for trial in result.trials)


def test_too_few_trials_claim_nothing():
    assert LAND.search(2, 0).importance.to_json() == {"effects": [], "causes": []}


def test_show_lists_them(tmp_path):
    expected = LAND.search(40, 0, "random", study=tmp_path).importance
    command = [sys.executable, "-m", "optroute", "show", str(tmp_path)]
    text, data = (subprocess.check_output(command + flags, encoding="utf-8") for flags in ([], ["--json"]))
    assert "k3=True" in text.partition("Estimated gain")[2]
    assert "k7=True" in text.partition("Cause of failure")[2]
    assert Importance.from_json(json.loads(data)["importance"]) == expected


def test_a_lone_best_route_credits_no_knob_at_random():
    space = Space(Knob(f"k{index}", [0, 1, 2]) for index in range(60))
    result = optroute.minimize(lambda route: 1 + sum(route.values()), space, "random", trials=150, seed=0)
    assert all(0.9 < effect.gain < 1 for effect in result.importance.effects)


@pytest.mark.parametrize("seed", range(4))
def test_a_large_loss_seen_twice_is_listed_in_a_short_study(seed):
    """As on a real GPU: two changes are far slower, one build is unlucky, and the rest lie within 1%."""
    rng, space = np.random.default_rng(seed), Space(Knob(f"k{index}", range(2 + index % 4)) for index in range(14))
    keys = [[int(rng.integers(len(knob.values))) * (rng.random() < 0.3) for knob in space] for _ in range(26)]
    seen = []
    for at, key in enumerate([[0] * 14, *keys[1:]]):
        key[0], key[3] = int(at in (4, 15)), 4 if at in (7, 20) else key[3] % 4
        cost = 2.4 ** key[0] * 1.7 ** (key[3] == 4) * 1.1 ** (at == 11) * rng.uniform(0.99, 1.01)
        seen.append(Observation(tuple(key), cost))
    effects = explain(History(space, seen)).effects
    assert [(effect.knob, effect.value, effect.trials) for effect in effects] == [("k0", 1, 2), ("k3", 4, 2)]
    assert [1 / effect.gain for effect in effects] == pytest.approx([2.4, 1.7], rel=0.1)


def test_an_unlucky_build_does_not_hide_a_small_gain():
    rng, space = np.random.default_rng(0), Space(Knob(f"k{index}", [0, 1]) for index in range(30))
    keys = [space.default_key, *map(tuple, (rng.random((30, 30)) < 0.2).astype(int).tolist())]
    costs = np.array([0.95 ** key[3] for key in keys]) * rng.lognormal(0, 0.01, len(keys))
    costs[next(at for at, key in enumerate(keys) if key[3])] *= 1.35
    (effect,) = explain(History(space, list(map(Observation, keys, costs)))).effects
    assert (effect.knob, effect.gain) == ("k3", pytest.approx(1 / 0.95, abs=0.015))
