"""Studies of every released format still open, whole. A release's fixtures are never made again."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import onnxruntime
import optuna
import pytest

import optroute
from optroute.files import hash_files
from optroute.record import FORMAT, read_record
from optroute.study.storage.sqlite import Database
from tests.fixtures.fields import LISTED, stored_fields
from tests.fixtures.make import SPACE, cost
from tests.support import program
from tests.support.in_process import without_workers
from tests.support.toy import builds, toy_study

FIXTURES = program.ROOT / "tests" / "fixtures"
FORMS = ("format-1", "format-1-d67bf4f", f"format-{FORMAT}")
"""Commit aabcfac wrote the first, and d67bf4f more fields under the same number."""


@pytest.fixture(params=FORMS)
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.mark.parametrize("best", sorted(FIXTURES.glob("*/*/best")), ids=lambda best: "-".join(best.parts[-3:-1]))
def test_a_record_lists_every_file_that_was_delivered(best):
    listed, found = read_record(best).files, hash_files(best)
    assert {*listed, "record.json"} == set(found)
    assert all(expected in (None, found[name]) for name, expected in listed.items())


def test_no_stored_field_comes_or_goes_while_the_format_keeps_its_number(tmp_path):
    changed = set(stored_fields(tmp_path)) ^ set(LISTED.read_text().splitlines())
    assert not changed, "Raise record.FORMAT, write its migration, and run tests/fixtures/make.py."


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
        return {path, *(found for item in data for found in key_paths(item, path))}
    inside = data.items() if isinstance(data, dict) else ()
    return {path, *(found for key, value in inside for found in key_paths(value, (*path, key)))}


def as_if_tuned_here(study):
    """A study resumes only under the ONNX Runtime that it was made with."""
    with closing(sqlite3.connect(study / "study.db")) as db, db:
        where = "WHERE key = 'optroute:identity'"
        identity = json.loads(db.execute(f"SELECT value_json FROM study_system_attributes {where}").fetchone()[0])
        identity["ONNX Runtime"] = onnxruntime.__version__
        db.execute(f"UPDATE study_system_attributes SET value_json = ? {where}", [json.dumps(identity)])


def test_a_model_study_resumes_and_lends_its_result_and_new_records_keep_its_keys(stored, monkeypatch):
    without_workers(monkeypatch)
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
    assert optroute.tune(file, study, trials=4, sampler="full").verdict == old["verdict"]
    assert program.record_of(study) == old
    assert builds(stored) == []
    result = optroute.tune(file, study, trials=8, sampler="full")
    assert (result.best.route["cost"], result.speedup.estimate) == (1, pytest.approx(4))
    assert not [flags for flags in builds(stored) if "cost=2" in flags]
    assert key_paths({**old, "importance": None}) <= key_paths(program.record_of(study))


@pytest.mark.parametrize(
    ("form", "was_resumed", "metric"),
    [("format-1", True, None), ("format-1", False, "row-l2"), ("format-1-d67bf4f", True, "row-l2")],
)
def test_the_former_default_metric_is_no_choice_just_because_a_resume_stored_it(form, was_resumed, metric, tmp_path):
    database = shutil.copy(FIXTURES / form / "model" / "study.db", tmp_path / "study.db")
    update = "UPDATE study_system_attributes SET value_json = {} WHERE key = 'optroute:{}'"
    with closing(sqlite3.connect(database)) as db, db:
        db.execute(update.format("json_set(value_json, '$.metric', 'row-l2')", "settings"))
        db.execute(update.format("replace(value_json, 'part-l2', 'row-l2')", "identity"))
        if was_resumed:
            db.execute(update.format("json_set(value_json, '$.settings', json('{}'))", "context"))
    with closing(Database(database)) as store:
        assert store.state["settings"].get("metric") == metric
        assert json.loads(store.header.identity["tolerance"])["rules"]["y"]["metric"] == (metric or "part-l2")


def test_the_first_write_migrates_the_store_and_keeps_every_trial(stored):
    for database in stored.glob("*/study.db"):
        with closing(Database(database)) as store:
            read = store.header.identity, store.state, store.trials, store.logs()
            store.put()
        with closing(Database(database)) as store:
            assert (store.header.identity, store.state, store.trials, store.logs()) == read
        study = optuna.load_study(study_name=None, storage=f"sqlite:///{database}")
        assert len(study.trials) == len(read[2]) > 0
        with closing(sqlite3.connect(database)) as db:
            assert ("optroute:format", str(FORMAT)) in db.execute("SELECT key, value_json FROM study_system_attributes")
