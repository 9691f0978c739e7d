import numpy as np
import pytest

from optroute import Knob, Space
from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.training_data import TrainingData
from optroute.samplers.history import Observation

ENCODING = Encoding(Space([Knob("k", range(100))]))
TIMER_STEP = 32e-6
"""The step of a synthetic timer, in milliseconds."""


def repeats_exactly(costs):
    return TrainingData(ENCODING, [Observation((at,), cost) for at, cost in enumerate(costs)]).repeats_exactly


def test_one_tie_among_noisy_timings_does_not_make_them_exact():
    assert not repeats_exactly([1.013, 0.991, 1.004, 0.991, 1.021, 0.978, 1.3])


@pytest.mark.parametrize("milliseconds", [0.01, 0.05, 0.5])
@pytest.mark.parametrize("trials", [10, 30, 100])
def test_timings_that_tie_by_the_timers_step_are_seldom_taken_for_exact(milliseconds, trials):
    rng = np.random.default_rng(0)
    routes = milliseconds * rng.choice([1, 1, 1.05, 1.3], (50, trials))
    steps = np.round(routes * rng.lognormal(0, 0.01, routes.shape) / TIMER_STEP)
    runs = steps + rng.integers(2, size=(2, *routes.shape))
    medians = (runs * TIMER_STEP).astype(np.float32).astype(float).mean(axis=0)
    assert sum(map(repeats_exactly, medians)) <= 3


def test_one_tie_among_counts_makes_them_exact():
    assert repeats_exactly([2037, 1886, 1886, 1885, 1884, 1882, 2507])


def test_a_few_costs_that_lie_far_apart_and_repeat_are_exact():
    assert repeats_exactly([0.9, 0.6, 0.5, 0.6, 0.7, 0.5, 0.4, 0.7])


def test_a_penalty_that_many_routes_share_is_no_tie():
    assert not repeats_exactly([1.01, 0.99, 1.02, 0.97, *[1e9] * 5])
