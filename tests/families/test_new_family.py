"""A family that is only registered, and known to no other code, takes part in a whole study."""

import onnx

import optroute
from tests.support import models
from tests.support.family import register
from tests.support.in_process import without_workers

QUICK = {"backend": "onnxruntime", "duration": "5ms", "warm_up": "1ms"}


def test_its_knob_is_searched_and_its_rewrite_of_a_variant_is_delivered(model, tmp_path, monkeypatch):
    register(monkeypatch)
    half = models.half(tmp_path / "half.onnx")
    result = optroute.tune(model, tmp_path / "s", trials=2, variant=half, pin="variant=half.onnx", **QUICK)
    assert [trial.changes for trial in result.trials] == [{}, {"stamp": 2}]
    result = optroute.tune(model, tmp_path / "t", trials=1, variant=half, pin="variant=half.onnx,stamp=1", **QUICK)
    delivered = onnx.load(result.artifact)
    assert {entry.key: entry.value for entry in delivered.metadata_props}["stamp"] == "1"
    assert delivered.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    assert result.record["deploy"]["stamp"] == 1
    assert sorted(file.name for file in result.artifact.parent.iterdir()) == ["model.onnx", "record.json"]


def test_a_study_from_before_the_family_resumes_with_its_own_space(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    optroute.tune(model, tmp_path / "s", trials=1, **QUICK)
    register(monkeypatch)
    monkeypatch.setattr("tests.support.family.Stamps.identity", lambda self: {"stamps": ""})
    trials = optroute.resume(tmp_path / "s", trials=2).trials
    assert [("stamp" in trial.route, trial.failure) for trial in trials] == [(False, None)] * 2
