import itertools

import numpy as np
import pytest

from optroute.measure.timing import TimingOptions, time_steadily


class Machine:
    """A synthetic device with a clock of its own."""

    def __init__(self, latencies):
        self.latencies, self.now = latencies, 0.0

    def launch(self, runs):
        milliseconds = list(itertools.islice(self.latencies, runs))
        self.now += sum(milliseconds) / 1000
        return milliseconds

    def time(self, give_up_above=None, in_search=False, **options):
        options = TimingOptions(**options)
        return time_steadily(self.launch, options, give_up_above, lambda: self.now, in_search=in_search)


def test_warm_up_lasts_until_timings_settle():
    timing = Machine(itertools.chain(np.geomspace(8, 1, 120), itertools.repeat(1.0))).time()
    assert timing.settled
    assert timing.warm_up_seconds > 0.4
    assert timing.summary()["max"] == pytest.approx(1.0)


def test_clearly_slow_work_stops_early():
    slow, full = (Machine(itertools.repeat(1.0)).time(limit) for limit in (0.5, 2.0))
    assert (slow.cut_short, full.cut_short) == (True, False)
    assert len(slow.milliseconds) * 10 < len(full.milliseconds)


def test_p99_gets_enough_runs_except_in_the_search():
    trial, finalist = Machine(itertools.repeat(20.0)), Machine(itertools.repeat(20.0))
    brief = trial.time(statistic="p99", in_search=True)
    assert len(brief.milliseconds) < 20
    assert len(finalist.time(statistic="p99").milliseconds) >= 300
    assert trial.now + brief.seconds_saved == pytest.approx(finalist.now)


@pytest.mark.parametrize("start", [[1.5] * 120, np.linspace(1.2, 1, 900)])
def test_timings_that_fall_after_they_seemed_settled_are_taken_again(start):
    timing = Machine(itertools.chain(start, itertools.repeat(1.0))).time()
    assert timing.settled
    assert timing.summary()["mean"] == pytest.approx(1.0, abs=0.015)


def test_timings_that_never_settle_end_and_say_so():
    assert not Machine(max(0.1, 1.0001**-run) for run in itertools.count()).time(duration=0.5).settled
