"""A goal's drop reaches the report, and each trial's error reaches optuna-dashboard."""

import re
import shutil

import numpy as np
import optuna
import pytest

import optroute
from optroute.accuracy.goal import SCORE, drop_text
from optroute.record import FORMAT
from tests.support.in_process import tuned, without_workers
from tests.support.program import ROOT, record_of


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(ROOT / f"tests/fixtures/format-{FORMAT}/goal", tmp_path / "study")


def errors_in(study):
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{study / 'study.db'}").trials
    return [(trial.state.name, trial.user_attrs["error"]) for trial in trials]


def test_the_drop_is_beside_the_verdict_and_in_the_accuracy_section(study):
    page = optroute.report.write_report(study)[0].read_text()
    sections = dict(re.findall(r'<section id="(\w+)"(.*?)</section>', page, re.DOTALL))
    drop = drop_text(record_of(study)["winner"]["accuracy"]["outputs"][SCORE])
    assert re.search(r"95% interval .* on 700 held-out rows", drop)
    assert drop in sections["verdict"]
    assert drop in sections["accuracy"]
    assert "The worst error of each output" not in page


def test_each_trial_under_a_goal_shows_its_drop(study):
    assert all("is expected to fall by" in error for _, error in errors_in(study))


def test_a_pruned_trial_shows_its_error_too(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    rng, given = np.random.default_rng(0), {"inputs": tmp_path / "x.npz", "references": tmp_path / "y.npz"}
    np.savez(given["inputs"], x=rng.normal(size=(4, 32)).astype(np.float32))
    np.savez(given["references"], y=rng.normal(size=(4, 16)).astype(np.float32))
    ((state, error),) = errors_in(tuned(model, tmp_path / "study", **given))
    assert state == "PRUNED"
    assert re.search(r"output 'y' had an error of [\d.]+ against a threshold", error)
