"""Studies of every released format still open, whole. The fixtures are never made again."""

import shutil

import numpy as np
import optuna
import pytest

import optroute
from optroute.study.store import FORMAT
from tests.support import program

FIXTURES = program.ROOT / "tests" / "fixtures"
SPACE = optroute.Space(
    [
        optroute.Knob("unroll", [1, 2, 4]),
        optroute.Knob("order", ["rows", "columns"]),
        optroute.Knob("fuse", [False, True]),
    ]
)


def cost(route):
    if route["unroll"] == 4 and route["fuse"]:
        raise optroute.BuildFailed("too many registers")
    return 10 - route["unroll"] - 3 * route["fuse"] + (route["order"] == "columns")


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path / "stored")


def test_a_function_study_resumes_without_repeating_a_trial(stored):
    tried = []
    result = optroute.minimize(
        lambda route: tried.append(route) or cost(route), SPACE, trials=12, study=stored / "function"
    )
    assert len(tried) == 4
    assert len({trial.key for trial in result.trials}) == 12
    assert all(trial.value == cost(trial.route) for trial in result.trials if not trial.failure)
    assert [trial.failure for trial in result.trials if trial.failure] == ["build", "build"]


def test_a_model_study_is_shown_reported_verified_and_loaded(stored):
    study, sample = stored / "model", stored / "sample.npz"
    assert len(optuna.load_study(study_name=None, storage=f"sqlite:///{study / 'study.db'}").trials) == 3
    assert program.record_of(study)["verdict"] in program.optroute("show", study)
    assert len(optroute.report.trials_table(study)) == 3
    optroute.report.write_report(study)
    assert optroute.verify(study, model=stored / "model.onnx", inputs=sample).passed
    with optroute.load(study) as model:
        assert model(x=np.load(sample)["x"])["y"].shape == (2, 4)
