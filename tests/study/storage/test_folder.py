import errno
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import numpy as np
import optuna
import pytest

import optroute as package
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.identity import check_identity
from optroute.study.storage.reader import StoredStudy
from tests.support import models
from tests.support.program import optroute
from tests.support.toy import shell_study

SPACE = package.Space([package.Knob("cost", range(100, 0, -1))])
QUICK = {"backend": "onnxruntime", "duration": "5ms", "warm_up": "1ms"}


def minimize(study, trials, objective=lambda route: route["cost"]):
    return package.minimize(objective, SPACE, "random", trials, study=study)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def truncate(database):
    database.write_bytes(database.read_bytes()[:20_000])


def spoil_the_params(database):
    with closing(sqlite3.connect(database)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'trial_params'").fetchone()
    with database.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)


def make_newer(database):
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("UPDATE study_system_attributes SET value_json = '99' WHERE key = 'optroute:format'")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return package.tune(shell_study(folder), folder / "s", trials=1).folder


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (truncate, "damaged"),
        (spoil_the_params, "damaged"),
        (lambda database: database.write_bytes(b""), "damaged"),
        (lambda database: database.write_text("not a database, " * 100), "damaged"),
        (make_newer, "format 99"),
    ],
)
def test_a_study_that_cannot_be_read_is_left_untouched(finished, tmp_path, harm, cause):
    study = shutil.copytree(finished, tmp_path / "s")
    harm(study / "study.db")
    before = contents(study)
    with pytest.raises(package.InputError, match=cause):
        package.resume(study, trials=3)
    assert contents(study) == before


def test_a_resume_that_would_not_compare_is_refused(model, tmp_path):
    study = package.tune(model, tmp_path / "s", trials=1, **QUICK).folder
    before = contents(study)
    np.savez(tmp_path / "x.npz", x=np.ones((2, 32), np.float32))
    other = models.perceptron(tmp_path / "other.onnx", batch="n")
    with pytest.raises(package.InputError, match="--from") as refusal:
        package.resume(study, trials=2, model=other, inputs=tmp_path / "x.npz", threshold=0.5, objective="memory")
    for name in ("model", "samples", "shapes", "tolerance", "objective"):
        assert f" {name} (" in str(refusal.value)
    assert contents(study) == before


@pytest.mark.parametrize("name", ["GPU", "gpu", "TensorRT"])
def test_a_difference_is_named_with_both_values(tmp_path, name):
    with pytest.raises(package.InputError, match=rf"{name} \(a then, b now\)"):
        check_identity({name: "a"}, {name: "b"}, StudyFolder(tmp_path))


def test_a_host_without_nvml_is_not_taken_for_another_kind_of_gpu(tmp_path):
    assert check_identity({"gpu": "H100"}, {}, StudyFolder(tmp_path)) is None


def test_optuna_reads_a_study_while_it_runs(tmp_path):
    seen = []

    def objective(route):
        seen.append(optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/s/study.db").trials)
        return route["cost"]

    result = minimize(tmp_path / "s", 3, objective)
    assert [len(trials) for trials in seen] == [0, 1, 2]
    assert [(trial.params, trial.value) for trial in seen[-1]] == [(t.route, t.value) for t in result.trials[:2]]


def test_a_slow_reader_only_delays_the_study(tmp_path):
    minimize(tmp_path / "s", 1)
    reader = sqlite3.connect(tmp_path / "s" / "study.db", check_same_thread=False)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM trials").fetchall()
    threading.Timer(1.5, reader.close).start()
    minimize(tmp_path / "s", 3)
    assert len(StoredStudy(tmp_path / "s").trials) == 3


def test_a_commit_that_a_kill_cut_short_is_rolled_back_for_a_reader(tmp_path):
    minimize(tmp_path / "s", 3)
    with closing(sqlite3.connect(tmp_path / "s" / "study.db")) as db:
        db.execute("PRAGMA cache_size = 1")
        db.execute("UPDATE trial_system_attributes SET value_json = zeroblob(1000000)")
        torn = shutil.copytree(tmp_path / "s", tmp_path / "torn")
    assert (torn / "study.db-journal").exists()
    assert len(StoredStudy(torn).trials) == 3


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_file_is_no_place_for_a_study(tmp_path, flags):
    file = shell_study(tmp_path)
    assert "not a folder" in optroute("tune", file, "--study", file / "s", "--trials=1", *flags, status=2)


@pytest.mark.parametrize(("number", "blame"), [(errno.ENOSPC, package.MachineFault), (errno.EROFS, package.InputError)])
def test_a_full_disk_is_the_machines_fault_and_a_read_only_one_is_not(tmp_path, monkeypatch, number, blame):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(blame, match=os.strerror(number)):
        minimize(tmp_path / "s", 1)


def test_a_study_with_no_trial_takes_corrected_input(tmp_path):
    with pytest.raises(ZeroDivisionError):
        minimize(tmp_path / "s", 1, lambda route: 1 / 0)
    other = package.Space([package.Knob("size", [1, 2])])
    assert package.minimize(lambda route: 1, other, "random", 1, study=tmp_path / "s").best.route == {"size": 1}


@pytest.mark.parametrize("name", ["artifact", "default/artifact"])
def test_a_spent_study_delivers_a_damaged_file_again(tmp_path, name):
    study = package.tune(shell_study(tmp_path), tmp_path / "s", trials=2).folder
    delivered = (study / "best" / name).read_text()
    (study / "best" / name).write_text("damaged")
    assert package.resume(study).verdict == "faster"
    assert (study / "best" / name).read_text() == delivered
