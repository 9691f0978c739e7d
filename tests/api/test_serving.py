"""Studies of batches and streams, from the search to `verify`, `load` and the export."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import optroute
from optroute.backends.onnxruntime import runner as onnxruntime_runner
from optroute.backends.onnxruntime.runner import SessionRunner
from optroute.errors import InputError
from optroute.report import plot_serving, write_report
from optroute.study.storage.reader import StoredStudy
from tests.support import models, served_models
from tests.support.in_process import QUICK, without_workers
from tests.support.program import record_of
from tests.support.scripted_load import run_ms, with_scripted_times
from tests.support.triton import read_config

GRID = {**QUICK, "batches": "1,4,16", "streams": [1, 2], "trials": 6}


@pytest.fixture
def model(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    with_scripted_times(monkeypatch)
    return models.perceptron(tmp_path / "model.onnx", batch="n")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Batches of 16 are the fastest, and are too slow for the limit."""
    folder = tmp_path_factory.mktemp("serving")
    with pytest.MonkeyPatch.context() as patch:
        without_workers(patch)
        with_scripted_times(patch)
        model = models.perceptron(folder / "model.onnx", batch="n")
        return optroute.tune(model, folder / "study", shapes="3x32", limit="p99<=30ms", **GRID)


def pair_of(route):
    return route["serve:batch"], route["serve:streams"]


def test_the_grid_goes_first_and_builds_once_and_the_best_pair_within_the_bound_wins(result):
    assert [pair_of(trial.route) for trial in result.trials] == list(product([1, 4, 16], [1, 2]))
    assert [trial.build_seconds > 0 for trial in result.trials] == [True] + [False] * 5
    assert [trial.failure for trial in result.trials] == [None] * 4 + ["limit"] * 2
    assert (result.verdict, pair_of(result.record["route"])) == ("faster", (4, 2))
    assert result.speedup.estimate == pytest.approx((8 / run_ms(4)) / (1 / run_ms(1)))


def test_a_latency_has_the_wait_for_the_batch_at_the_measured_rate(result):
    metrics, (shape,) = result.record["winner"]["metrics"], result.record["winner"]["timing"]["shapes"]
    assert metrics["items_per_second"] == pytest.approx(8000 / run_ms(4))
    assert shape["fill_ms"] == pytest.approx(3000 / metrics["items_per_second"])
    assert metrics["p99"] == pytest.approx(run_ms(4) + shape["fill_ms"])
    assert metrics["latency"] == pytest.approx(run_ms(4) + shape["fill_ms"] / 2)


def test_verify_times_the_winners_pair_even_without_the_model(result, model, tmp_path):
    checked = optroute.verify(result.folder)
    assert checked.passed and checked.speedup.estimate == pytest.approx(result.speedup.estimate)
    assert not optroute.verify(result.folder, limit=f"p99<={run_ms(4) + 1}ms")
    with pytest.raises(InputError, match="Leave --streams out"):
        optroute.verify(result.folder, streams=4)
    record = shutil.copytree(result.folder / "best", tmp_path / "best") / "record.json"
    record.write_text(record.read_text().replace(str(result.folder.parent), str(tmp_path / "gone")))
    checked = optroute.verify(record.parent)
    assert "accuracy" in checked.skipped and checked.speedup.estimate == pytest.approx(result.speedup.estimate)


def test_load_runs_as_many_calls_at_once_as_it_has_streams_and_cuts_them_into_batches(result, monkeypatch):
    x, both, run, seen = (
        np.random.default_rng(0).random((6, 32), np.float32),
        threading.Barrier(2),
        SessionRunner.run,
        [],
    )

    def meeting(stream, inputs):
        seen.append((stream, len(inputs["x"])))
        both.wait(60)
        return run(stream, inputs)

    with optroute.load(result.folder) as delivered, ThreadPoolExecutor(2) as callers:
        assert (delivered.batch, delivered.streams) == (4, 2)
        expected = np.concatenate([delivered(row[None])["y"] for row in x])
        monkeypatch.setattr(SessionRunner, "run", meeting)
        for answer in callers.map(delivered, [x, x]):
            np.testing.assert_allclose(answer["y"], expected, atol=1e-5)
    assert len({stream for stream, _ in seen}) == 2
    assert sorted(rows for _, rows in seen) == [2, 2, 4, 4]


def test_the_export_has_the_winners_instances_batch_size_delay_and_share_of_the_threads(result, tmp_path):
    config, record = read_config(optroute.export(result.folder, out=tmp_path).config.parent), result.record
    assert (config.max_batch_size, config.instance_group[0].count, config.model_warmup[0].batch_size) == (4, 2, 4)
    assert config.dynamic_batching.max_queue_delay_microseconds == pytest.approx(1000 * 3 * run_ms(4) / 8, abs=1)
    share = max(1, record["route"]["intra_op_num_threads"] // 2)
    assert int(config.parameters["intra_op_thread_count"].string_value) == share
    assert record["deploy"]["session"]["intra_op_num_threads"] == share


def test_the_report_plots_every_timed_trial_with_the_bound(result, tmp_path):
    lines = {line.get_label(): line for line in plot_serving(result).axes[0].lines}
    assert list(lines["trial"].get_xdata()) == [trial.metrics["p99"] for trial in result.trials]
    assert lines["bound"].get_xdata()[0] == 30
    assert 'id="serving"' in write_report(result, tmp_path)[0].read_text()


def test_a_rare_shape_waits_longer_for_its_batch(model, tmp_path):
    encoder = models.encoder(tmp_path / "encoder.onnx")
    winner = optroute.tune(encoder, tmp_path / "s", shapes=["1x8", "2x8", "1x16"], batches=4, **QUICK).record["winner"]
    waits = {shape["label"]: shape["fill_ms"] for shape in winner["timing"]["shapes"]}
    assert waits == pytest.approx({"1x8": run_ms(4), "1x16": 3 * run_ms(4)})


def test_streams_alone_take_any_model_and_count_its_rows(model, tmp_path):
    detector = served_models.detector(tmp_path / "detector.onnx")
    winner = optroute.tune(detector, tmp_path / "s", shapes="4x8", streams=3, **QUICK).record["winner"]
    assert winner["metrics"]["items_per_second"] == pytest.approx(12_000 / run_ms(4))
    assert winner["metrics"]["p99"] == pytest.approx(run_ms(4))


@pytest.mark.parametrize("goal", [{}, {"max_drop": "5%"}], ids=["by sample", "by score"])
@pytest.mark.parametrize(("fault", "failed"), [("batch", {(16, 1), (16, 2)}), ("stream", {(1, 2), (4, 2), (16, 2)})])
def test_outputs_are_checked_at_each_batch_size_and_on_each_stream(model, tmp_path, monkeypatch, goal, fault, failed):
    run, another = SessionRunner.run, SessionRunner.another

    def further(first):
        stream = another(first)
        stream.is_further = True
        return stream

    def spoilt(stream, inputs):
        is_wrong = hasattr(stream, "is_further") if fault == "stream" else len(inputs["x"]) == 16
        return {"y": run(stream, inputs)["y"] * (-1 if is_wrong and stream._model != model else 1)}

    monkeypatch.setattr(SessionRunner, "another", further)
    monkeypatch.setattr(SessionRunner, "run", spoilt)
    inputs = [{"x": x} for x in np.random.default_rng(0).normal(size=(10, 20, 32)).astype(np.float32)]
    result = optroute.tune(model, tmp_path / "study", inputs=inputs, **GRID, **goal)
    assert {pair_of(trial.route) for trial in result.trials if trial.failure == "accuracy"} == failed
    assert result.verdict == "faster" and pair_of(result.record["route"]) not in failed
    if goal:
        assert result.record["winner"]["accuracy"]["outputs"]["(score)"]["rows"] == 160


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("g (float[4, 8] x) => (float[4, 8] y) { y = Relu(x) }", "the model fixes the input 'x' as 4x8"),
        ("g (float[n, 8] x) => (float[n, 8] y) { y = Softmax<axis = 0>(x) }", "changes with the other rows"),
        ("g (float[n, 8] x) => (float[8, n] y) { y = Transpose(x) }", "does not have one row for each row"),
        ("g (float[n, 8] x) => (float[a, b] y) <int64[2] s = {4, 8}> { y = Reshape(x, s) }", "Reshape"),
    ],
)
def test_a_model_that_cannot_be_batched_is_refused_with_the_cause(model, tmp_path, graph, cause):
    with pytest.raises(InputError, match=f"--batches.*{cause}.*leave --batches out"):
        optroute.tune(models.write_model(model, graph), dry_run=True, shapes="4x8", batches="4,8", **QUICK)


def test_a_variant_must_keep_its_rows_apart_too(model, tmp_path):
    graph = "g (float[n, 8] x) => (float[n, 8] y) {{ y = Softmax<axis = {}>(x) }}"
    variant = models.write_model(tmp_path / "mixing.onnx", graph.format(0))
    with pytest.raises(InputError, match=r"changes with the other rows.*Correct mixing\.onnx"):
        optroute.tune(models.write_model(model, graph.format(1)), dry_run=True, variant=[variant], shapes="4x8", **GRID)


@pytest.mark.parametrize(("batches", "is_offered"), [("1", True), ("1,4", False)])
def test_int8_with_one_scale_for_a_batch_is_not_offered_if_requests_are_joined(model, tmp_path, batches, is_offered):
    samples = np.random.default_rng(0).normal(size=(4, 2, 32)).astype(np.float32)
    given = {**QUICK, "inputs": list(samples), "batches": batches, "mixed_precision": "int8", "trials": 1}
    optroute.tune(model, tmp_path / "study", **given)
    space = StoredStudy(tmp_path / "study").header.space
    offered = {value for knob in space if knob.name.startswith("precision:") for value in knob.values}
    assert offered == {"fp32", "int8-row", "int8-static", *["int8"] * is_offered}


def test_the_winners_p99_rests_on_enough_runs_and_not_only_on_enough_requests(result):
    (shape,) = record_of(result.folder)["winner"]["timing"]["shapes"]
    assert shape["runs"] >= 300


def test_streams_that_memory_does_not_hold_fail_with_the_cause(model, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime_runner, "available_memory", lambda: -(2**60))
    result = optroute.tune(model, tmp_path / "study", shapes="1x32", streams="1,4", **{**QUICK, "trials": 2})
    assert result.trials[1].message.startswith("memory holds only 1 of the 4 streams. Give --streams fewer")


def test_a_bound_that_nothing_meets_is_named_with_the_nearest_trial(model, tmp_path):
    settings = {**QUICK, "batches": "4,1", "trials": 2, "limit": "p99<=1ms"}
    result = optroute.tune(model, tmp_path / "study", shapes="1x32", **settings)
    assert result.verdict == "nothing-eligible"
    expected = f"No trial met the limit p99<=1 ms. The nearest measured {run_ms(1):g} ms, with serve:batch=1."
    assert any(warning.startswith(expected) for warning in result.record["warnings"])
