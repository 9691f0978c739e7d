"""Studies of every released format still open, whole. The fixtures are never made again."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import onnxruntime
import optuna
import pytest

import optroute
from optroute.record import FORMAT
from tests.support import program
from tests.support.toy import builds, toy_study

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


def key_paths(data, path=()):
    """The place of every key in nested JSON. The items of a list share one place."""
    if isinstance(data, list):
        return {found for item in data for found in key_paths(item, path)}
    inside = data.items() if isinstance(data, dict) else ()
    return {path, *(found for key, value in inside for found in key_paths(value, (*path, key)))}


def as_if_tuned_here(study):
    """A study resumes only under the ONNX Runtime that it was made with."""
    with closing(sqlite3.connect(study / "study.db")) as db, db:
        where = "WHERE key = 'optroute:identity'"
        identity = json.loads(db.execute(f"SELECT value_json FROM study_system_attributes {where}").fetchone()[0])
        identity["ONNX Runtime"] = onnxruntime.__version__
        db.execute(f"UPDATE study_system_attributes SET value_json = ? {where}", [json.dumps(identity)])


def test_a_model_study_resumes_and_lends_its_result_and_new_records_keep_its_keys(stored):
    study, old = stored / "model", program.record_of(stored / "model")
    given = {"inputs": stored / "sample.npz", "backend": "onnxruntime", "duration": "5ms", "warm_up": "1ms"}
    as_if_tuned_here(study)
    lent = optroute.tune(stored / "model.onnx", stored / "new", trials=1, from_=study, **given)
    assert lent.record["winner"]["route"] == old["route"]
    assert key_paths({**old, "confirmation": None}) <= key_paths(program.record_of(stored / "new"))
    assert len(optroute.resume(study, model=stored / "model.onnx", trials=4, **given).trials) == 4


def test_a_command_study_resumes_with_its_builds_and_new_records_keep_its_keys(stored):
    study, old = stored / "command", program.record_of(stored / "command")
    file = toy_study(stored, cost=[4, 2, 3, 1], mode=["fine", "refuse"])
    assert optroute.tune(file, study, trials=4, sampler="full").record == old
    assert builds(stored) == []
    result = optroute.tune(file, study, trials=8, sampler="full")
    assert (result.best.route["cost"], result.speedup.estimate) == (1, pytest.approx(4))
    assert not [flags for flags in builds(stored) if "cost=2" in flags]
    assert key_paths({**old, "importance": None}) <= key_paths(program.record_of(study))
