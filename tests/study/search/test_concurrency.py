from collections import Counter

import numpy as np
import pytest

from optroute.study.search.concurrency import ConcurrencyLimit
from optroute.study.search.device_state import DeviceState
from optroute.study.storage.builds import Build
from optroute.workers.device import Resources
from optroute.workers.local.device import LocalDevice


def limits_used(throughput, first, capacity, spread=0.0):
    """Simulate builds that take 10 s alone, on a device whose throughput at each limit is that many times one's."""
    limit, rng, used = ConcurrencyLimit(None), np.random.default_rng(0), []
    limit.start(first, capacity, seconds_alone=10)
    for _ in range(1500):
        used.append(limit.now)
        limit.finished(10 * limit.now / throughput(limit.now) * rng.lognormal(0, spread), limit.now)
    return used


@pytest.mark.parametrize("spread", [0, 0.6])
@pytest.mark.parametrize(
    "throughput",
    [
        pytest.param(lambda limit: limit, id="scales"),
        pytest.param(lambda limit: min(limit, 4), id="saturates"),
        pytest.param(lambda limit: limit if limit <= 3 else 9 / limit, id="thrashes"),
        pytest.param(lambda limit: 1 / limit**0.5, id="serial"),
    ],
)
def test_the_limit_ends_near_the_best_throughput(throughput, spread):
    used = limits_used(throughput, 6, 16, spread)
    achieved = len(used) / sum(1 / throughput(limit) for limit in used)
    assert achieved > 0.75 * max(map(throughput, range(1, 17)))
    assert max(used) <= 16


def test_of_limits_that_do_as_well_the_narrowest_is_kept():
    assert Counter(limits_used(lambda limit: min(limit, 4), 6, 16)).most_common(1)[0][0] in (4, 5, 6)


def test_overload_halves_the_limit_until_the_route_fails_alone_too():
    limit = ConcurrencyLimit(None)
    limit.start(8, 8, 1)
    limit.overloaded(8)
    for _ in range(50):
        limit.finished(1, limit.now)
    assert limit.now == 4
    limit.restore(8)
    assert limit.now == 8


def test_a_limit_that_the_user_set_never_moves():
    limit = ConcurrencyLimit(3)
    limit.start(8, 8, 1)
    limit.overloaded(3)
    for _ in range(50):
        limit.finished(100, 3)
    assert limit.now == 3


@pytest.mark.parametrize(
    ("on_gpu", "cores", "jobs", "first"),
    [
        pytest.param(True, 2.2, None, 8, id="BERT compiles on two cores"),
        pytest.param(True, 1.1, None, 14, id="a compiler on one core"),
        pytest.param(True, 0.95, None, 14, id="a single thread that seldom waits"),
        pytest.param(True, 0.2, None, 2, id="a build that mostly waits"),
        pytest.param(True, 0.72, None, 3, id="Whisper waits for the GPU"),
        pytest.param(True, 0.72, 6, 6, id="the user's number stands"),
        pytest.param(False, 0.72, None, 14, id="no GPU to wait for"),
    ],
)
def test_the_first_limit_follows_from_the_cores_that_the_defaults_build_used(on_gpu, cores, jobs, first):
    device = LocalDevice(pause_builds=on_gpu)
    device.resources = Resources(cores=16, memory=128 * 2**30)
    state = DeviceState(device, jobs, initial_concurrency=14)
    state.start(Build((), seconds=42, peak_memory=5 * 2**30, cores=cores))
    assert state.concurrency.now == first
