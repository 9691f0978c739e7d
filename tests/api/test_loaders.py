"""Whole studies whose samples come from a loader or a Python object."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import optroute
from optroute.cli.app import make_app
from optroute.errors import InputError
from tests.support import models
from tests.support.in_process import tuned, without_workers
from tests.support.program import record_of

SECRET, LABEL = np.float32(0.7319284), "a-private-label"
LOADER = """import numpy as np
def samples():
    for x in np.load("x.npy"):
        yield x
def score(outputs, labels):
    return 1.0 + 0 * outputs["y"].sum()
"""
SAMPLES = np.full((4, 2, 32), SECRET) - np.eye(4, 64, dtype=np.float32).reshape(4, 2, 32)


@pytest.fixture
def model(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")
    np.save("x.npy", SAMPLES)
    Path("data.py").write_text(LOADER)
    Path("labels.txt").write_text(f"{LABEL}\n" * 8)
    return models.perceptron(tmp_path / "model.onnx", batch="n")


def assert_private(*folders):
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        assert not any(secret in file.read_bytes() for secret in (SECRET.tobytes(), b"0.731928", LABEL.encode())), file


def test_a_loaders_study_is_used_from_another_folder(model, tmp_path, monkeypatch):
    study, repository = tmp_path / "study", tmp_path / "repository"
    tuned(
        model,
        study,
        inputs="data.py:samples",
        labels="labels.txt",
        score="data.py:score",
        max_drop="1%",
        max_shapes="4x32",
    )
    monkeypatch.chdir(tmp_path)
    optroute.resume(study, trials=2)
    verified = optroute.verify(study)
    assert verified and not verified.changes
    optroute.tune(model, "next", from_=study, trials=1)
    for words in (record_of(study)["rebuild"][1:], ["report", str(study)]):
        assert CliRunner().invoke(make_app(words[:1]), words, catch_exceptions=False).exit_code == 0
    assert record_of("next")["workload"] == record_of("rebuilt")["workload"] == record_of(study)["workload"]

    np.save("own/x.npy", SAMPLES[::-1])
    with pytest.raises(InputError, match="unseeded shuffle"):
        optroute.resume(study, trials=3)
    np.save("own/x.npy", SAMPLES)
    with pytest.raises(InputError, match="change in labels"):
        optroute.resume(study, trials=3, labels=range(8))

    Path("own/data.py").write_text(LOADER + "def samples():\n    raise ValueError(open('labels.txt').read())")
    with pytest.raises(InputError, match=LABEL):
        optroute.resume(study, trials=3)
    assert LABEL not in str(optroute.export(study, out=repository))
    assert_private(study, repository)
    assert not any(b"/own/" in file.read_bytes() for file in repository.rglob("*") if file.is_file())

    Path("own/data.py").unlink()
    with pytest.raises(InputError, match=r"data\.py, which is missing"):
        optroute.verify(study)


def test_python_objects_must_be_given_again(model, tmp_path):
    study, given = tmp_path / "study", {"inputs": lambda: iter(SAMPLES), "labels": [LABEL] * 8}
    tuned(model, study, **given, score="data.py:score", max_drop="1%")
    for again in (optroute.resume, optroute.finish, optroute.verify):
        with pytest.raises(InputError, match="a Python object as inputs, which cannot be stored"):
            again(study)
        with pytest.raises(InputError, match="with labels= in Python"):
            again(study, inputs=given["inputs"])
        assert again(study, **given)
    with pytest.raises(InputError, match="again, or go without"):
        optroute.tune(model, tmp_path / "next", from_=study)
    assert "samples" in optroute.verify(shutil.copytree(study / "best", tmp_path / "copy")).skipped
    optroute.export(study, out=tmp_path / "repository")
    assert_private(study, tmp_path / "repository")
