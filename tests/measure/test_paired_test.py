import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wilcoxon

from optroute.measure.paired_test import sequential_paired_test, successive_halving
from optroute.measure.stats import paired_speedup
from scripts.benchmarks.simulate_confirmation import simulate


class Script:
    """A timer whose arms are iterators of costs."""

    def __init__(self, most=math.inf):
        self.most, self.order = most, []

    def time(self, arm):
        self.order.append(arm)
        return next(arm)

    def timings_left(self):
        return self.most - len(self.order)


def noisy(cost, seed, spike_at=()):
    costs = cost * np.random.default_rng(seed).normal(1, 0.02, 100)
    costs[list(spike_at)] *= 3
    return iter(costs.tolist())


def share_faster(scenario, studies):
    return np.mean([ending.faster for ending in simulate(scenario, studies)])


def test_equal_routes_are_seldom_called_faster():
    assert share_faster("100 equal routes", 40) <= 0.05
    assert share_faster("3 equal finalists, at most 36 timings", 300) <= 0.05


def test_a_gain_of_five_percent_is_found():
    assert share_faster("a quarter of 100 routes gain 5%", 20) >= 0.9
    assert share_faster("one of 3 finalists gains 5%, at most 70 timings", 200) >= 0.9


@given(st.integers(0, 10_000), st.integers(6, 30))
def test_the_interval_agrees_with_wilcoxons_test(seed, pairs):
    before, after = np.random.default_rng(seed).normal([[1.01], [1]], 0.02, (2, pairs))
    speedup = paired_speedup(before, after)
    is_significant = wilcoxon(np.log(before / after), method="exact").pvalue <= 0.05
    assert (not speedup.low <= 1 <= speedup.high) == is_significant
    assert astuple(paired_speedup(after, before)) == pytest.approx(1 / np.array(astuple(speedup))[[0, 2, 1]])


def test_one_pair_proves_nothing():
    assert paired_speedup([100], [1]).low < 1


def test_a_paired_test_alternates_and_ends_once_it_is_clear():
    default, winner, watch = noisy(1.3, 0), noisy(1, 1), Script()
    test = sequential_paired_test([default, winner], watch, 24)
    assert (test.is_won, test.rounds) == (True, 8)
    assert watch.order[:4] == [default, winner, winner, default]
    assert sequential_paired_test([noisy(1, 0), noisy(1.1, 1)], Script(), 24).rounds == 8


def test_a_spike_neither_ends_a_paired_test_nor_a_candidacy():
    assert sequential_paired_test([noisy(1.05, 0), noisy(1, 1, spike_at=[2])], Script(), 24).is_won
    arms = [noisy(1.1, 0), noisy(1, 1, spike_at=[0]), noisy(1.1, 2)]
    assert successive_halving(arms, list(map(next, arms)), Script(), 12, np.random.default_rng(0)) is arms[1]


def test_further_arms_give_way_when_time_is_short():
    test = sequential_paired_test([noisy(1.3, 0), noisy(1, 1), noisy(1, 2)], Script(most=20), 24)
    assert list(map(len, test.costs)) == [8, 8, 4]
    assert test.speedup(2).low > 1


@given(st.integers(1, 40), st.integers(0, 120))
def test_selection_keeps_to_its_timings(count, timings):
    arms, watch = [noisy(1, seed) for seed in range(count)], Script()
    assert successive_halving(arms, list(map(next, arms)), watch, timings, np.random.default_rng(0)) in arms
    assert len(watch.order) <= timings
