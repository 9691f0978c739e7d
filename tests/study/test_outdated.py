"""Results that depend on the tuning CPU, or that rest on figures which have been corrected since."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest

import optroute
from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.backends.onnxruntime.runner import _session_options
from optroute.files import hash_files
from optroute.measure.paired_test import OutOfTime
from optroute.record import Context, read_record
from optroute.study.confirm.confirmation import Confirmation
from tests.support.in_process import tuned, without_workers
from tests.support.models import write_model
from tests.support.program import record_of
from tests.support.workloads import onnxruntime_for

CONVOLUTION = "g (float[n, 16, 8, 8] x) => (float[n, 16, 8, 8] y) { c = Conv(x, w) y = Relu(c) }"
EIGHT_BITS = """g (float[4, 64] x) => (float[4, 64] y) {
    q, step, zero = DynamicQuantizeLinear(x)
    i = MatMulInteger(q, w, zero)
    y = Cast<to = 1>(i)
}"""
MIX = ["1x16x8x8", "2x16x8x8"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    without_workers(monkeypatch)


@pytest.fixture
def convolution(tmp_path):
    return write_model(tmp_path / "m.onnx", CONVOLUTION.replace("[n", "[1"), w=(16, 16, 1, 1))


def operators(file):
    return [(node.domain, node.op_type) for node in onnx.load(file).graph.node]


def test_channels_are_packed_by_the_machine_that_loads_the_file(convolution, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "plain.onnx"), 3
    onnxruntime.InferenceSession(convolution, options)
    (artifact := tmp_path / "build" / "model.onnx").parent.mkdir()
    details = onnxruntime_for(convolution, tmp_path).build({}, artifact).details
    assert "nchwc" not in str(operators(artifact))
    options = _session_options(details["session"])
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(artifact, options)
    session.run(None, {"x": np.ones((1, 16, 8, 8), np.float32)})
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = [event["args"]["op_name"] for event in events if event["cat"] == "Node"]
    assert ran == [name for _, name in operators(tmp_path / "plain.onnx")]


def test_an_optimiser_that_is_turned_off_runs_neither_on_loading_nor_in_triton(convolution, tmp_path):
    for name, pin, level in (("on", {}, 0), ("off", {"optimizer:ConvActivationFusion": False}, 2)):
        study = tuned(convolution, tmp_path / name)
        record = record_of(study)
        record["winner"]["changes"] = pin
        (study / "best/record.json").write_text(json.dumps(record))
        config = optroute.export(study, to="triton", out=tmp_path / "repository", name=name).config
        assert f"level: {level}" in config.read_text()
    (artifact := tmp_path / "build" / "model.onnx").parent.mkdir()
    details = onnxruntime_for(convolution, tmp_path).build(pin, artifact).details
    assert operators(artifact) == [("", "Conv"), ("", "Relu")]
    assert "ConvActivationFusion" in details["session"]["config_entries"]["optimization.disable_specified_optimizers"]


@pytest.mark.parametrize("is_lent", [False, True])
def test_an_older_file_whose_sums_could_overflow_is_built_again(is_lent, tmp_path, monkeypatch):
    model = write_model(tmp_path / "m.onnx", EIGHT_BITS, w=np.full((64, 64), 127, np.int8))
    unchecked, configure = {"check_against": "nothing"}, OnnxRuntimeBackend.configure
    with monkeypatch.context() as older:
        older.setattr("optroute.workload.model.saturation.sums_saturate", lambda: True)
        older.setattr(OnnxRuntimeBackend, "configure", lambda *arguments, **_: configure(*arguments))
        study = tuned(model, tmp_path / "old", **unchecked)
    monkeypatch.setattr("optroute.workload.model.saturation.sums_saturate", lambda: False)
    study = tuned(model, tmp_path / "new", from_=study) if is_lent else optroute.resume(study).folder
    weights = onnx.load(study / "best/model.onnx").graph.initializer
    assert [tensor.data_type for tensor in weights if tensor.dims] == [onnx.TensorProto.UINT8]


def tuned_by_the_older_release(folder, monkeypatch, **settings):
    model = write_model(folder / "m.onnx", CONVOLUTION, w=(16, 16, 1, 1))
    with monkeypatch.context() as older:
        older.setattr("optroute.study.confirm.evidence.VERSION", "0.1.0")
        older.setattr(Context, "corrected", lambda *_: [])
        return tuned(model, folder / "study", **settings)


@pytest.mark.parametrize("ranking", [{"objective": "p90"}, {"statistic": "p99"}, {"objective": "memory"}])
def test_trials_are_never_ranked_by_old_and_new_figures_together(ranking, tmp_path, monkeypatch):
    study = tuned_by_the_older_release(tmp_path, monkeypatch, shapes=MIX, **ranking)
    with pytest.raises(optroute.InputError, match=r"how the objective is measured.*--from"):
        optroute.resume(study)


@pytest.mark.parametrize(("shapes", "is_judged_again"), [(MIX, True), (MIX[:1], False)])
def test_a_limit_that_passed_on_an_old_figure_is_checked_again(shapes, is_judged_again, tmp_path, monkeypatch):
    study = tuned_by_the_older_release(tmp_path, monkeypatch, shapes=shapes, limit="p90<=1s")
    optroute.resume(study)
    assert read_record(study / "best").optroute == (optroute.__version__ if is_judged_again else "0.1.0")


def test_an_outdated_result_is_replaced_only_by_a_complete_confirmation(tmp_path, monkeypatch):
    study = tuned_by_the_older_release(tmp_path, monkeypatch, shapes=MIX, limit="p90<=1s")
    before = hash_files(study / "best")
    with (
        patch.object(Confirmation, "_decide", side_effect=OutOfTime),
        pytest.raises(optroute.InputError, match="finish DIR"),
    ):
        optroute.resume(study)
    assert hash_files(study / "best") == before
    assert optroute.finish(study).record["optroute"] == optroute.__version__
