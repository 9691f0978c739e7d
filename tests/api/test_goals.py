"""Whole studies with --max-drop."""

import shutil
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import optroute
from optroute.cli.app import make_app
from optroute.errors import InputError
from optroute.evaluation import references, samples
from optroute.families.mixed_precision import analysis
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.types import Survey
from optroute.study.events import Listener
from optroute.study.storage.reader import StoredStudy
from optroute.study.warm_start import read_warm_start
from tests.support import models, scripted_gpu
from tests.support.in_process import tuned, without_workers
from tests.support.program import record_of
from tests.support.versions import only_rtx
from tests.support.workloads import gate_for, onnxruntime_for

X = np.random.default_rng(0).normal(size=(10, 32, 32)).astype(np.float32)
GOAL = {"inputs": "data.py:samples", "max_drop": "5%"}
DATA = """import numpy as np
def samples():
    yield from np.load("x.npy")
def accuracy(outputs, labels):
    return np.mean([f"secret-{each}" for each in outputs["y"].argmax(-1)] == labels)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    Path("data.py").write_text(DATA)
    return models.perceptron(tmp_path / "model.onnx", batch="32")


@pytest.fixture
def labels(model):
    return np.concatenate([onnxruntime.InferenceSession(model).run(None, {"x": x})[0].argmax(-1) for x in X])


def command(*words):
    result = CliRunner().invoke(make_app(words[:1]), list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def score_of(study):
    return record_of(study)["winner"]["accuracy"]["outputs"]["(score)"]


def test_every_later_command_keeps_the_goal_and_none_repeats_the_analysis(model, labels, monkeypatch):
    Path("labels.txt").write_text("".join(f"secret-{label}\n" for label in labels))
    study = tuned(model, "study", **GOAL, labels="labels.txt", score="data.py:accuracy", mixed_precision="int8")
    assert list(record_of(study)["accuracy"]["rules"]) == ["(score)"]
    assert score_of(study).items() >= {"drop": 0, "rows": 256, "passed": True}.items()
    command(*record_of(study)["rebuild"][1:])
    optroute.tune(model, "next", from_=study, trials=1)
    assert record_of("next")["accuracy"] == record_of("rebuilt")["accuracy"] == record_of(study)["accuracy"]

    monkeypatch.delattr(analysis.Analysis, "run")
    assert optroute.resume(study, trials=2).trials[1].accuracy["outputs"]["(score)"]["rows"] == 64
    assert optroute.finish(study)
    assert "on 256 held-out rows, against a goal of 5" in command("verify", study)
    optroute.export(study, out="repository")
    stored = (file for folder in (study, Path("repository")) for file in folder.rglob("*") if file.is_file())
    assert not any(b"secret-" in (held := file.read_bytes()) or X[0, 0].tobytes() in held for file in stored)

    Path("labels.txt").unlink()
    assert "accuracy" in optroute.verify(shutil.copytree(study / "best", "copy")).skipped


def test_functions_that_have_no_file_reach_real_workers(tmp_path):
    def score(outputs, reference):
        return np.mean(outputs["y"].argmax(-1) == reference["y"].argmax(-1))

    given = {"inputs": list(X), "score": score, "accuracy_function": lambda outputs, reference: True}
    study = tuned(models.perceptron(tmp_path / "m.onnx", "32"), tmp_path / "study", max_drop=0.05, **given)
    assert set(record_of(study)["accuracy"]["rules"]) == {"(score)", "(function)"}
    with pytest.raises(InputError, match="with score= in Python"):
        optroute.finish(study, inputs=list(X))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"labels": [0] * 319}, "319"),
        ({"labels": [0] * 319 + [16]}, "Sample 10: A label is outside the classes of output 'y', which are 0 to 15"),
        ({"labels": [0.5] * 320}, "outside the classes"),
        ({"labels": ["1"] * 320}, "not an array of numbers"),
        ({"labels": [[1], [1, 2]] * 160}, "not an array of numbers"),
        ({"labels": [0] * 320, "max_drop": None}, "--labels is for a goal"),
        ({"max_drop": 0.5}, "per cent sign"),
        ({"inputs": []}, "Give that with --inputs"),
        ({"inputs": [X[0]]}, "gives only one"),
    ],
)
def test_wrong_settings_are_refused_before_the_references(model, monkeypatch, given, words):
    monkeypatch.delattr(references, "write_references")
    with pytest.raises(InputError, match=words):
        tuned(model, "study", **GOAL | given)


@pytest.mark.parametrize(
    ("score", "words"),
    [
        (lambda outputs, labels: {"f1": 1.0}, "returned a dict, which is not a number"),
        (lambda outputs, labels: np.nan, "returned nan"),
        (lambda outputs, labels: int("secret"), r"raised ValueError at line \d+.* It must"),
        (lambda outputs, labels: 1.0, "reads none"),
        (lambda outputs, labels: outputs["y"][100].sum(), "On the 64 rows of the search"),
    ],
)
def test_a_score_that_gives_no_number_is_refused_before_any_build(model, score, words):
    with pytest.raises(InputError, match=words):
        tuned(model, "study", **GOAL, score=score)
    assert not Path("study/builds").exists()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"max_drop": "0.5%"}, "has 320 distinct rows that count, and 2,000 would do"),
        ({"labels": [0] * 320}, "cannot tell"),
    ],
)
def test_a_goal_that_cannot_be_shown_leaves_the_rule_for_each_sample(model, given, words):
    record = record_of(tuned(model, "study", **GOAL | given))
    assert set(record["accuracy"]["rules"]) == {"y", "(score)"}
    assert words in " ".join(record["workload"]["notes"])


@pytest.mark.parametrize("score", [{}, {"score": lambda outputs, labels: np.mean(outputs["y"].argmax(-1) == labels)}])
def test_a_row_counts_once_and_never_judges_if_it_steered(model, labels, score):
    drawn = [np.random.default_rng(seed).permutation(100)[:32] for seed in range(30)]
    pairs = [(X.reshape(-1, 32)[rows], labels[rows]) for rows in drawn]
    study = tuned(model, "study", inputs=pairs, max_drop="5%", **score)
    assert score_of(study)["rows"] == 100 - 32
    assert "has 100 distinct rows" in " ".join(record_of(study)["workload"]["notes"])


def test_rows_without_a_label_do_not_count_towards_the_size_of_the_set(model, labels):
    record = record_of(tuned(model, "study", **GOAL, labels=np.where(np.arange(320) % 8, -100, labels)))
    assert "has 40 distinct rows" in " ".join(record["workload"]["notes"])
    assert record["winner"]["accuracy"]["outputs"]["(score)"].items() >= {"rows": 32, "passed": True}.items()
    with pytest.raises(InputError, match="at most one sample has rows that count"):
        tuned(model, "other", **GOAL, labels=[-100] * 320)


def test_the_delivered_file_competes_in_a_study_with_other_labels(model, labels):
    tuned(model, "old", **GOAL, labels=labels)
    identity = {**record_of("old")["study"]["identity"], "labels": "other"}
    assert read_warm_start(Path("old"), StoredStudy(Path("old")).header.space, identity, Listener()).incumbent


def test_tokens_have_labels_of_their_own(model):
    graph = "g (float[n, t, 32] x) => (float[n, t, 5] y) { y = MatMul(x, w) }"
    session = onnxruntime.InferenceSession(models.write_model(model, graph, w=(32, 5)))
    texts = [x.reshape(8, 4, 32)[:, : 3 + at % 2] for at, x in enumerate(X)]
    pairs = [({"x": x}, session.run(None, {"x": x})[0].argmax(-1)) for x in texts]
    for sample, labels in pairs:
        labels[:, 1:][sample["x"][:, 1:, 0] > 0] = -100
    study = tuned(model, "study", inputs=pairs, max_drop="20%")
    assert list(record_of(study)["accuracy"]["rules"]) == ["(score)"]
    assert score_of(study).items() >= {"metric": "top-1 accuracy", "rows": 64}.items()


def test_on_tensorrt_the_goal_takes_the_place_of_one_outputs_rule_only(tmp_path, monkeypatch):
    only_rtx()
    gpu = scripted_gpu.ScriptedGpu.install(monkeypatch)
    scripted_gpu.write_model(model := tmp_path / "model.onnx", batch=256)
    gpu.times = {"on/0": 8, "on/1": 5, "off/2": 4}
    gpu.spoilers = {
        "on/0": lambda outputs: {"y": 1.5 * outputs["y"]},
        "on/1": lambda outputs: {"y": outputs["y"][::-1]},
        "off/2": lambda outputs: {"positive": ~outputs["positive"]},
    }
    routes = {"routes": "-fuse=[on|off] -gen:tiles=[0|1|2]", "sampler": "fast", "trials": 4}
    study = tuned(
        model, tmp_path / "study", backend="tensorrt", inputs=list(X.reshape(10, 256, 4)), max_drop="1%", **routes
    )
    record = record_of(study)
    assert (record["verdict"], gpu.route_in(study / "best" / record["artifact"]["path"])) == ("faster", "on/0")
    assert record["study"]["failures"] == {"accuracy": 2}
    assert score_of(study)["rows"] == 2048


def test_a_second_build_of_the_same_bytes_is_not_checked_again(model, monkeypatch):
    checks, check = [], samples.check_cases
    monkeypatch.setattr(samples, "check_cases", lambda *given: checks.append(given[3]) or check(*given))
    optroute.finish(tuned(model, "study", **GOAL))
    assert checks.count("final") == 2


@pytest.mark.parametrize("seconds", [0, 0.5])
def test_the_analysis_ends_in_its_time_on_the_samples_that_fit(model, tmp_path, monkeypatch, seconds):
    backend = onnxruntime_for(model, tmp_path, inputs="data.py:samples", mixed_precision="int8")
    (family,) = (family for family in backend.families if family.needs_analysis)
    family.analysed(backend.workload, gate_for(backend))  # Its imports are not timed.
    run, runs = Session.run, []
    monkeypatch.setattr(Session, "run", lambda *given: runs.append(time.sleep(0.02)) or run(*given))
    survey = family.analysed(backend.workload, gate_for(backend), time.monotonic() + seconds)[0].survey
    assert 1 <= len(runs) <= max(1, seconds / 0.02) and survey.samples <= 3
    assert Survey.from_json(survey.to_json()) == survey
