from collections import Counter

import numpy as np
import pytest

from optroute.study.search.concurrency import Width


def widths_used(throughput, first, capacity, spread=0.0):
    """Simulate builds that take 10 s alone, on a device whose throughput at each width is that many times one's."""
    width, rng, used = Width(None), np.random.default_rng(0), []
    width.open_up(first, capacity, seconds_alone=10)
    for _ in range(1500):
        used.append(width.now)
        width.finished(10 * width.now / throughput(width.now) * rng.lognormal(0, spread), width.now)
    return used


@pytest.mark.parametrize("spread", [0, 0.6])
@pytest.mark.parametrize(
    "throughput",
    [
        pytest.param(lambda width: width, id="scales"),
        pytest.param(lambda width: min(width, 4), id="saturates"),
        pytest.param(lambda width: width if width <= 3 else 9 / width, id="thrashes"),
        pytest.param(lambda width: 1 / width**0.5, id="serial"),
    ],
)
def test_the_width_ends_near_the_best_throughput(throughput, spread):
    used = widths_used(throughput, 6, 16, spread)
    achieved = len(used) / sum(1 / throughput(width) for width in used)
    assert achieved > 0.75 * max(map(throughput, range(1, 17)))
    assert max(used) <= 16


def test_of_widths_that_do_as_well_the_narrowest_is_kept():
    assert Counter(widths_used(lambda width: min(width, 4), 6, 16)).most_common(1)[0][0] in (4, 5, 6)


def test_crowding_halves_the_width_until_the_route_is_found_guilty():
    width = Width(None)
    width.open_up(8, 8, 1)
    width.crowded(8)
    for _ in range(50):
        width.finished(1, width.now)
    assert width.now == 4
    width.acquitted(8)
    assert width.now == 8


def test_a_width_that_the_user_set_never_moves():
    width = Width(3)
    width.open_up(8, 8, 1)
    width.crowded(3)
    for _ in range(50):
        width.finished(100, 3)
    assert width.now == 3
