"""What the model backends make of a runner's timings. The runner here is synthetic."""

import itertools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from optroute.backends.base import Request
from optroute.backends.model import Timer
from tests.support.workloads import tensorrt_for


def measured(model, folder, milliseconds, details, throttled_by=(), busy=(), exclusive=nullcontext, **settings):
    runs, answers = itertools.cycle(milliseconds), iter(busy)
    runner = SimpleNamespace(
        is_device_busy=lambda: next(answers, False),
        timer=lambda inputs, options: Timer(lambda count: list(itertools.islice(runs, count)), details),
        run=None,
        memory=lambda: 1000,
        telemetry=SimpleNamespace(snapshot=lambda: {"sm_mhz": 900, "throttled_by": list(throttled_by)}),
    )
    backend = tensorrt_for(model, folder, warm_up="1ms", **settings)
    return backend.measure_loaded(runner, Request({}, model, "none"), exclusive)


@pytest.mark.parametrize(("statistic", "latency"), [("median", 1), ("mean", 2), ("p99", 11)])
def test_the_user_chooses_the_statistic(model, tmp_path, statistic, latency):
    measurement = measured(model, tmp_path, [1] * 9 + [11], {}, statistic=statistic)
    assert measurement.metrics["latency"] == pytest.approx(latency, rel=0.1)
    assert measurement.metrics["throughput"] == pytest.approx(500, rel=0.1)
    assert not measurement.details["warnings"]


@pytest.mark.parametrize(("copies", "share"), [(False, 3 / 7), (True, 3 / 4)])
def test_it_is_said_when_the_engine_is_not_the_bottleneck(model, tmp_path, copies, share):
    details = measured(model, tmp_path, [4], {"copy_ms": 3, "enqueue_ms": 3.6}, ["heat"], copies=copies).details
    assert (details["shapes"][0]["copy_share"], details["shapes"][0]["enqueue_share"]) == pytest.approx((share, 0.9))
    warnings = " ".join(details["warnings"])
    assert ("copies take 75%" in warnings) == copies
    assert "enqueueing takes 90%" in warnings
    assert "throttled while timing, by heat" in warnings
    assert details["clocks"]["sm_mhz"] == 900


@pytest.mark.parametrize(("busy", "pauses", "warned"), [(0, 1, False), (2, 3, False), (99, 5, True)])
def test_builds_go_on_until_they_are_paused_with_no_kernel_running(model, tmp_path, busy, pauses, warned):
    steps = []

    @contextmanager
    def exclusive():
        steps.append("pause")
        yield
        steps.append("resume")

    measurement = measured(model, tmp_path, [1], {}, busy=[True] * busy, exclusive=exclusive)
    assert steps == ["pause", "resume"] * pauses
    assert measurement.metrics["latency"] == 1
    assert any("Another process was using the GPU" in text for text in measurement.details["warnings"]) == warned
