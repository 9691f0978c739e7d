"""What the evaluations make of a runner's timings. The runner here is synthetic."""

import itertools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import onnxruntime
import pytest

from optroute.backends.model import Timer
from optroute.evaluation.base import Request
from tests.support import models, workloads
from tests.support.workloads import onnxruntime_for, tensorrt_for


def runner_with(**parts):
    idle = {
        "add_streams": lambda *_: None,
        "is_device_busy": lambda: False,
        "run": lambda inputs: {},
        "memory": lambda: 1000,
        "telemetry": None,
    }
    return SimpleNamespace(**{**idle, **parts})


def measured_with(runner, backend, request, exclusive=nullcontext, **settings):
    with mock.patch.object(type(backend), "open", lambda *_: nullcontext(runner)):
        return workloads.measured(backend, request, exclusive, warm_up="1ms", **settings)


def measured(model, folder, milliseconds, details, throttled_by=(), busy=(), exclusive=nullcontext, **settings):
    runs, answers = itertools.cycle(milliseconds), iter(busy)
    runner = runner_with(
        is_device_busy=lambda: next(answers, False),
        timer=lambda inputs, options: Timer(lambda count: list(itertools.islice(runs, count)), details),
        telemetry=SimpleNamespace(snapshot=lambda: {"sm_mhz": 900, "throttled_by": list(throttled_by)}),
    )
    return measured_with(runner, tensorrt_for(model, folder), Request({}, model, "none"), exclusive, **settings)


@pytest.mark.parametrize(("statistic", "latency"), [("median", 1), ("mean", 2), ("p99", 11)])
def test_the_user_chooses_the_statistic(model, tmp_path, statistic, latency):
    measurement = measured(model, tmp_path, [1] * 9 + [11], {}, statistic=statistic)
    assert measurement.metrics["latency"] == pytest.approx(latency, rel=0.1)
    assert measurement.metrics["throughput"] == pytest.approx(500, rel=0.1)
    assert not measurement.details["warnings"]


@pytest.mark.parametrize(("statistic", "latency"), [("median", 15.9), ("mean", 15.9), ("p99", 150)])
def test_a_quantile_of_mixed_traffic_is_that_of_its_requests(tmp_path, statistic, latency):
    runner = runner_with(
        timer=lambda inputs, options: Timer(lambda count: [len(inputs["x"])] * count),
    )
    model, traffic = models.perceptron(tmp_path / "m.onnx", "n"), ["1x32@9", "150x32@1"]
    backend = tensorrt_for(model, tmp_path, shapes=traffic)
    wanted = {"median": 1, "p90": 1, "p95": 150, "p99": 150, "mean": 15.9, "latency": latency}
    measured = measured_with(
        runner, backend, Request({}, model, "none", frozenset(wanted)), statistic=statistic, duration="1ms"
    )
    assert {name: measured.metrics[name] for name in wanted} == pytest.approx(wanted)
    assert "milliseconds" not in measured.details["shapes"][0]


@pytest.mark.parametrize(("metrics", "rows"), [({"latency"}, 8), ({"memory"}, 64)])
def test_memory_is_the_same_whichever_samples_are_checked(tmp_path, metrics, rows):
    model = models.perceptron(tmp_path / "m.onnx", "n")
    backend = onnxruntime_for(model, tmp_path, shapes="8x32", max_shapes="64x32")
    session = onnxruntime.InferenceSession(model)

    def memory(check):
        seen = []
        runner = runner_with(
            timer=lambda inputs, options: Timer(lambda count: [1] * count),
            run=lambda inputs: seen.append(len(inputs["x"])) or {"y": session.run(None, inputs)[0]},
            memory=lambda: max(seen),
        )
        return measured_with(runner, backend, Request({}, model, check, frozenset(metrics)), duration="1ms").metrics[
            "memory"
        ]

    assert [memory(check) for check in ("none", "search", "final")] == [rows] * 3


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
