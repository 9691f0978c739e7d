import hashlib
import json
import signal

import numpy as np
import onnxruntime
import pytest

import optroute as package
from optroute.study.storage.reader import StoredStudy
from tests.support import models
from tests.support.program import QUICK, optroute, record_of, start, wait_until
from tests.support.toy import builds, toy_study


def test_a_model_is_tuned_shown_and_resumed(model, tmp_path, without_gpu):
    study = tmp_path / "study"
    output = optroute("tune", model, "--study", study, "--trials", 2, *QUICK, env=without_gpu)
    assert "Backend: onnxruntime, because there is no usable GPU" in output
    assert "synthetic" in output
    assert "\x1b" not in output
    assert "Nothing ran" in optroute("resume", study, env=without_gpu)
    optroute("resume", study, "--trials", 3, env=without_gpu)
    record, shown = record_of(study), json.loads(optroute("show", study, "--json"))
    assert (shown["trials"], shown["status"], shown["verdict"]) == (3, "finished", record["verdict"])
    assert f"Verdict: {record['verdict']}" in optroute("show", study)
    artifact = study / "best" / record["artifact"]["path"]
    assert hashlib.sha256(artifact.read_bytes()).hexdigest() == record["artifact"]["sha256"]
    feed = {"x": np.ones((4, 32), np.float32)}
    delivered, original = (onnxruntime.InferenceSession(file).run(None, feed)[0] for file in (artifact, model))
    np.testing.assert_allclose(delivered, original, rtol=1e-4, atol=1e-5)


def test_wrong_outputs_leave_nothing_eligible(model, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((4, 32), np.float32))
    np.savez(tmp_path / "out.npz", y=np.ones((4, 16), np.float32))
    files = ("--inputs", tmp_path / "in.npz", "--references", tmp_path / "out.npz")
    output = optroute("tune", model, "--study", tmp_path / "s", "--backend=onnxruntime", "--trials=2", *files, status=1)
    assert "The default route fails (accuracy)" in output
    assert record_of(tmp_path / "s")["verdict"] == "nothing-eligible"


def test_each_kind_of_failure_costs_one_trial(tmp_path):
    modes = {
        "fine": None,
        "refuse": "build",
        "segfault": "crash",
        "hang": "timeout",
        "wrong": "accuracy",
        "abort": "crash",
    }
    result = package.tune(
        toy_study(tmp_path, mode=list(modes), cost=[5]), tmp_path / "s", trials=20, trial_timeout="4s"
    )
    assert {trial.route["mode"]: trial.failure for trial in result.trials} == modes
    assert "cannot compile that\n" in StoredStudy(tmp_path / "s").logs().values()
    assert (result.verdict, result.artifact.read_text()) == ("no-gain", "--mode=fine --cost=5\n")


def test_a_gain_is_confirmed_and_both_files_are_kept(tmp_path):
    optroute("tune", toy_study(tmp_path, cost=[4, 2, 5], idle=["a", "b"]), "--study", tmp_path / "s", "--trials", 9)
    record = record_of(tmp_path / "s")
    assert (record["verdict"], record["route"], record["route_credited"]) == ("faster", {"cost": 2, "idle": "a"}, True)
    assert record["speedup"] == pytest.approx({"estimate": 2, "low": 2, "high": 2})
    assert (tmp_path / "s/best" / record["default"]["artifact"]["path"]).read_text() == "--cost=4\n"
    assert sum(trial.same_as is not None for trial in StoredStudy(tmp_path / "s").trials) == 3
    optroute(*record["rebuild"][1:], cwd=tmp_path)
    assert record_of(tmp_path / "rebuilt")["artifact"]["sha256"] == record["artifact"]["sha256"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75)])
def test_a_stopped_study_resumes_without_building_a_finished_route_again(tmp_path, stop, status):
    file, study = toy_study(tmp_path, cost=[1, 2, 3, 4, 5, 6], mode=["slowly"]), tmp_path / "s"
    process = start("tune", file, "--study", study, "--trials", 6)
    wait_until(lambda: (study / "study.db").exists() and len(StoredStudy(study).trials) >= 2)
    process.send_signal(stop)
    assert "optroute resume" in process.communicate()[0]
    assert process.returncode == status
    finished, before = [trial.route["cost"] for trial in StoredStudy(study).trials[1:]], len(builds(tmp_path))
    optroute("resume", study)
    assert len(StoredStudy(study).trials) == 6
    assert not [flags for flags in builds(tmp_path)[before:] for cost in finished if f"cost={cost}" in flags]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "needs a budget or a number of trials"),
        (("--budget", "soon"), "--budget: 'soon' is not a duration"),
        (("--trials", "2", "--sampler", "randum"), "Did you mean 'random'"),
        (("--trials", "2"), "dynamic"),
        (("--trials", "2", "--shapes", "x:2x32", "--precision", "fp16"), "--precision is for TensorRT"),
        (("--trials", "2", "--shapes", "x:2x32", "--backend", "tensorrt"), "TensorRT cannot run here"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_folder(tmp_path, arguments, cause, without_gpu):
    model = models.perceptron(tmp_path / "model.onnx", batch="n")
    assert cause in optroute("tune", model, "--study", tmp_path / "s", *arguments, status=2, env=without_gpu)
    assert not (tmp_path / "s").exists()


def test_a_dry_run_lists_the_space_and_builds_nothing(tmp_path):
    output = optroute(
        "tune", toy_study(tmp_path, cost=[1, 2, 3]), "--study", tmp_path / "s", "--budget=1h", "--dry-run"
    )
    assert "1 knob to search, and 3 routes" in output
    assert (builds(tmp_path), (tmp_path / "s").exists()) == ([], False)


@pytest.mark.parametrize(
    ("backend", "knob"), [("onnxruntime", "intra_op_num_threads"), ("tensorrt", "max_aux_streams")]
)
def test_knobs_lists_a_backend(backend, knob):
    assert knob in optroute("knobs", "--backend", backend)


def test_doctor_says_what_works_and_how_to_mend_the_rest(without_gpu):
    output = optroute("doctor", env=without_gpu)
    assert "runs a model in a worker" in output
    assert "no NVIDIA driver was found" in output or "CUDA_VISIBLE_DEVICES" in output
    assert "models are tuned on the CPU" in output
