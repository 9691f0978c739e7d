"""A study ends with one command, which follows from what it measured and can be run as it stands."""

import json
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from optroute.cli.app import make_app
from optroute.record import Record
from optroute.study.next_step import next_step
from tests.support import models
from tests.support.in_process import without_workers
from tests.support.program import ROOT, record_of

NEW_STUDY = "tune MODEL --study DIR-next --from DIR"


def finalist(low, estimate, high):
    return {"trial": 1, "changes": {}, "values": [], "speedup": {"estimate": estimate, "low": low, "high": high}}


def profile(**times):
    layers = [{"name": kind, "kind": kind, "milliseconds": each} for kind, each in times.items()]
    return {"layers": layers, "attention": None}


SETTLED = {
    "confirmation.challenger": None,
    "coverage.untried_routes": [],
    "coverage.untried_knobs": [],
    "winner.profile": None,
}
ON_GPU = {"backend": "tensorrt", "settings.precision": ["fp16"]}
WRONG = {"trial": 0, "failure": "accuracy", "message": "", "accuracy": None}
TOO_COARSE = {"settings.mixed_precision": ["int8"], "study.failures": {"accuracy": 2}}


@pytest.mark.parametrize(
    ("measured", "command"),
    [
        ({}, "verify DIR"),
        ({"confirmation.unconfirmed_trial": 2, "coverage.untried_knobs": ["a"]}, "finish DIR"),
        ({"confirmation.complete": False}, "finish DIR"),
        ({"confirmation.challenger": finalist(0.95, 1.04, 1.1)}, "finish DIR"),
        ({"confirmation.challenger": finalist(0.99, 1.001, 1.01)}, "verify DIR"),
        ({"confirmation.challenger": finalist(1.002, 1.005, 1.008)}, "finish DIR --min-gain 0"),
        ({"coverage.untried_knobs": ["a"], "study.budget_seconds": 600}, "resume DIR --budget 20m00s --trials 6"),
        ({"coverage.untried_routes": [{"a": 1}], "winner.profile": profile(MatMul=9, Add=1)}, "resume DIR --trials 6"),
        (
            {"coverage.untried_knobs": ["a"], "winner.profile": profile(MatMul=9, Add=1)},
            f"{NEW_STUDY} --mixed-precision int8",
        ),
        ({"coverage.untried_knobs": ["a"], "winner.profile": profile(MatMul=1, Add=9)}, "resume DIR --trials 6"),
        ({"workload.synthetic": True, "winner.profile": profile(MatMul=9)}, "verify DIR"),
        ({"backend": "tensorrt"}, f"{NEW_STUDY} --mixed-precision fp16"),
        ({**ON_GPU, "winner.profile": profile(Convolution=9)}, f"{NEW_STUDY} --mixed-precision fp16,int8"),
        ({**ON_GPU, "workload.range": {"min": {"x": [1]}, "max": {"x": [8]}}}, f"{NEW_STUDY} --profiles 2"),
        ({**ON_GPU, "default_failure": WRONG}, f"{NEW_STUDY} --precision fp32 --mixed-precision fp16"),
        (TOO_COARSE, f"{NEW_STUDY} --threshold 0.06"),
        ({**TOO_COARSE, "settings.max_drop": "0.5%"}, f"{NEW_STUDY} --max-drop 1%"),
    ],
)
def test_the_step_follows_from_what_was_measured(measured, command):
    record = json.loads((ROOT / "tests/fixtures/format-2/model/best/record.json").read_bytes())
    for path, value in (SETTLED | measured).items():
        section, _, key = path.rpartition(".")
        (record[section] if section else record)[key] = value
    assert next_step(Record.model_validate(record)).command == f"optroute {command}"


def test_the_last_line_is_a_command_that_runs_and_the_record_keeps_it_without_paths(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    model, study = models.perceptron(tmp_path / "my model.onnx"), tmp_path / "it's $HERE"
    np.save(samples := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32))
    quick = ("--trials", "1", "--backend", "onnxruntime", "--duration", "1ms", "--warm-up", "1ms")
    words = ["tune", str(model), "--study", str(study), "--inputs", str(samples), *quick]
    for _ in range(2):
        result = CliRunner().invoke(make_app(words[:1]), words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        program, *words = shlex.split(result.stdout.splitlines()[-1])
        assert program == "optroute"
    assert record_of(f"{study}-next")["settings"]["mixed_precision"] == ["int8"]
    assert str(tmp_path) not in record_of(study)["explanation"][-1]
