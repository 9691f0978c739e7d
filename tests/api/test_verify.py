"""What a finished study holds, and `verify` on it after things have changed."""

import json
import shutil
import stat
import tempfile

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import optroute as package
from optroute import verify
from optroute.api.planning import set_up
from optroute.api.tune import settings_for
from optroute.cli.app import make_app
from optroute.study.events import Listener
from tests.support import models, precision
from tests.support.in_process import tuned as tuned_here
from tests.support.in_process import without_workers
from tests.support.program import QUICK, ROOT, optroute, record_of
from tests.support.toy import toy_study

SECRET = np.float32(0.7319284)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A model study whose samples hold a secret value, with all that it printed."""
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "samples").mkdir()
    (folder / "tmp").mkdir()
    graph = "g (float[4, 32] x) => (float[4, 32] y) { y = Max(x, floor) }"
    model = models.write_model(folder / "model.onnx", graph, floor=np.zeros(1, np.float32))
    for index in range(4):
        np.savez(folder / "samples" / f"{index}.npz", x=np.full((4, 32), SECRET) - np.eye(4, 32, index, np.float32))
    options = ("--backend=onnxruntime", "--inputs", folder / "samples", "--trials=1", "--threshold=0.001", *QUICK)
    printed = optroute("tune", model, "--study", folder / "study", *options, env={"TMPDIR": str(folder / "tmp")})
    (folder / "printed").write_text(printed)
    return folder


def run_here(*arguments, status=0):
    ran = CliRunner().invoke(make_app([]), list(map(str, arguments)), catch_exceptions=False)
    assert ran.exit_code == status, ran.output
    return ran.output


@pytest.fixture
def study(tuned, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    return shutil.copytree(tuned / "study", tmp_path / "elsewhere")


def test_the_record_holds_the_evidence(tuned):
    record = record_of(tuned / "study")
    winner = record["winner"]
    assert {"p10", "median", "p90", "p99", "warm_up_seconds", "method"} <= winner["timing"]["shapes"][0].keys()
    assert {"latency", "throughput", "memory", "size"} <= winner["metrics"].keys()
    assert (winner["timings"], winner["accuracy"]["checked"]) == (3, {"search": 3, "held-out": 1})
    assert record["accuracy"]["rules"] == {"y": {"metric": "part-l2", "threshold": 0.001, "set_by_user": True}}
    assert [len(file["sha256"]) for file in record["workload"]["inputs"]] == [64] * 4
    assert 0 < record["study"]["search_seconds"] < record["study"]["spent_seconds"]


def test_no_value_of_a_sample_is_kept_or_printed(tuned, study):
    run_here("report", study)
    forms = (SECRET.tobytes(), np.float64(SECRET).tobytes(), b"0.731928", b"7.31928")
    for file in (tuned / "printed", *study.rglob("*")):
        assert not file.is_file() or not any(form in file.read_bytes() for form in forms), file
    assert not list((tuned / "tmp").glob("optroute*"))


def test_working_copies_are_private(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with set_up(settings_for(model, {"backend": "onnxruntime"}), Listener(), runs=False) as setup:
        scratch = setup.backend.workload.cases[0].reference.parent
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    assert not scratch.exists()


def test_a_value_that_crashes_a_route_stays_out_of_the_store(tmp_path):
    graph = "g (int64[2] i) => (float[2, 4] y) { j = Mul(i, i) k = Div(j, i) y = Gather(table, k) }"
    model = models.write_model(tmp_path / "m.onnx", graph, table=(10, 4))
    np.savez(tmp_path / "in.npz", i=np.array([1, 873_311]))
    np.savez(tmp_path / "out.npz", y=np.ones((2, 4)))
    files = {"inputs": tmp_path / "in.npz", "references": tmp_path / "out.npz"}
    result = package.tune(model, tmp_path / "s", backend="onnxruntime", trials=1, **files)
    assert "out of data bounds" in result.trials[0].message
    assert not any(b"873311" in file.read_bytes() for file in (tmp_path / "s").rglob("*") if file.is_file())
    assert not verify(tmp_path / "s")


def test_a_moved_study_verifies_and_resumes_with_moved_files(tuned, study, tmp_path):
    before = (study / "best/record.json").read_bytes()
    moved = (tuned / "samples").rename(tmp_path / "moved")
    try:
        with pytest.raises(package.InputError, match="give --model, --inputs"):
            verify(study)
        output = run_here("verify", study, "--inputs", moved, "--model", shutil.copy(tuned / "model.onnx", tmp_path))
        assert "Verified" in output
        assert "Changed" not in output
        assert package.resume(study, inputs=moved).artifact == study / "best/model.onnx"
    finally:
        moved.rename(tuned / "samples")
    assert (study / "best/record.json").read_bytes() == before


def test_changes_are_named_and_a_result_for_another_model_fails(tuned, study, tmp_path):
    model = onnx.load(tuned / "model.onnx")
    model.graph.node[0].op_type = "Min"
    onnx.save(model, tmp_path / "new.onnx")
    record = record_of(study)
    record["environment"]["onnxruntime"] = record["study"]["identity"]["ONNX Runtime"] = "0.1"
    (study / "best/record.json").write_text(json.dumps(record))
    result = json.loads(run_here("verify", study, "--model", tmp_path / "new.onnx", "--json", status=1))
    assert list(result["changes"]) == ["model", "ONNX Runtime"]
    assert [finding["check"] for finding in result["findings"] if not finding["passed"]] == ["accuracy"]


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b"other"), lambda file: file.unlink()])
def test_a_file_that_is_not_the_delivered_one_fails(study, damage):
    damage(study / "best/model.onnx")
    assert [(finding.check, finding.passed) for finding in verify(study).findings] == [("files", False)]


@pytest.mark.parametrize("metric", ["energy", "latncy"])
def test_a_limit_that_cannot_be_measured_is_bad_input_and_no_failed_check(study, metric):
    with pytest.raises(package.InputError, match=f"names '{metric}', which cannot be measured"):
        verify(study, limit=f"{metric}<=1")


def test_a_damaged_record_is_bad_input(study):
    (study / "best/record.json").write_text('{"format": 1}')
    with pytest.raises(package.InputError, match="damaged"):
        verify(study)


def test_a_winner_fails_only_once_it_is_slower_or_does_not_run(tmp_path):
    package.tune(toy_study(tmp_path, cost=[4, 2]), tmp_path / "s", trials=2)
    assert verify(tmp_path / "s").speedup.estimate == pytest.approx(2)
    (tmp_path / "run.sh").write_text("echo 3")
    level = verify(shutil.copytree(tmp_path / "s/best", tmp_path / "copy"))
    assert (level.passed, level.speedup.estimate, level.skipped) == (True, 1, {})
    (tmp_path / "run.sh").write_text('grep -q cost=2 "$1" && echo 5 || echo 4')
    assert "Slower than the default: 0.800" in run_here("verify", tmp_path / "s", status=1)
    (tmp_path / "run.sh").write_text("exit 1")
    assert verify(tmp_path / "s").findings[-1].check == "loads"


def test_a_copy_of_best_makes_the_checks_that_its_files_allow(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    (tmp_path / "then").mkdir()
    model, sample = models.perceptron(tmp_path / "then/m.onnx", "n"), tmp_path / "then/in.npz"
    np.savez(sample, x=np.ones((3, 32), np.float32))
    variant = models.half(tmp_path / "then/half.onnx", "n")
    tuned_here(model, tmp_path / "then/s", inputs=sample, variant=variant, limit="p99<=9s")
    now = (tmp_path / "then").rename(tmp_path / "now")
    best = (now / "s/best").rename(tmp_path / "release")

    def outcome(**given):
        result = verify(best, **given)
        assert result.passed and not result.changes
        return " ".join(finding.check for finding in result.findings), list(result.skipped)

    assert outcome() == ("files loads limits", ["accuracy"])
    assert outcome(model=now / "m.onnx") == ("files loads accuracy limits", ["samples"])
    assert outcome(model=now / "m.onnx", inputs=now / "in.npz") == ("files loads accuracy limits", [])
    assert verify(best).findings[-1].message.endswith(" ms, within the limit p99<=9000 ms.")
    assert "FAILED   limits      Measured here, p95 is" in run_here("verify", best, "--limit=p95<=0.01us", status=1)
    with pytest.raises(package.InputError, match="missing"):
        verify(best, model=model)
    assert f"{model} is not here, so give --model and --inputs." in run_here("verify", best, "--strict", status=1)
    with pytest.raises(package.InputError, match="--shapes needs the original model"):
        verify(best, shapes="x:64x32")
    other = models.half(tmp_path / "other.onnx", "n")
    assert "Give those with --inputs" in run_here("verify", best, "--model", other, "--threshold=1e-9", status=1)
    assert "is a copy of a study's best/" in run_here("show", best, status=2)


def test_a_model_that_refuses_synthetic_inputs_is_not_failed_for_it(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    best = tuned_here(models.reshaper(tmp_path / "m.onnx"), tmp_path / "s") / "best"
    (tmp_path / "m.onnx").unlink()
    result = verify(best)
    assert (result.passed, list(result.skipped)) == (True, ["accuracy", "runs"])


def test_strict_fails_on_a_check_that_proves_nothing(tuned, study, tmp_path):
    def unproven(folder, *flags):
        assert verify(folder).passed
        return list(json.loads(run_here("verify", folder, "--strict", "--json", *flags, status=1))["skipped"])

    np.savez(tmp_path / "negative.npz", x=-np.ones((4, 32), np.float32))
    assert "Verified." in run_here("verify", study, "--strict")
    assert unproven(study, "--inputs", tmp_path / "negative.npz") == ["outputs"]
    checked = tuned_here(tuned / "model.onnx", tmp_path / "checked", inputs=tuned / "samples")
    assert unproven(checked, "--check-against=nothing") == ["accuracy"]
    synthetic = tuned_here(tuned / "model.onnx", tmp_path / "s", check_against="nothing")
    assert unproven(synthetic) == ["accuracy"]
    assert unproven(synthetic, "--check-against=onnxruntime") == ["samples"]
    run_here("verify", synthetic, "--strict", "--check-against=onnxruntime", "--inputs", tuned / "samples")
    file = toy_study(tmp_path, cost=[1])
    file.write_text(file.read_text().replace("check = ", "# "))
    assert list(verify(package.tune(file, tmp_path / "toy", trials=1).folder).skipped) == ["accuracy"]


def test_strict_fails_on_int8_that_an_earlier_release_calibrated_on_the_only_sample(model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    monkeypatch.setattr("optroute.families.mixed_precision.family._check", lambda *_: None)
    one, other = precision.samples(tmp_path, (4, 32), 2)
    study = tuned_here(model, tmp_path / "s", inputs=one, mixed_precision="int8", pin_nodes="y=int8", threshold=0.5)
    assert "calibrated on the only sample" in run_here("verify", study, "--strict", status=1)
    assert not verify(study, inputs=other).skipped


def test_a_released_best_verifies_without_its_study(monkeypatch):
    without_workers(monkeypatch)
    released = ROOT / "tests/fixtures/format-1"
    result = verify(released / "model/best", model=released / "model.onnx", inputs=released / "sample.npz")
    assert ([finding.passed for finding in result.findings], result.skipped) == ([True] * 3, {})
    assert list(verify(released / "command/best").skipped) == ["loads"]


def test_the_help_offers_only_what_applies():
    shown = run_here("verify", "--help")
    assert all(flag in shown for flag in ("--model", "--inputs", "--plugins", "--threshold"))
    assert not any(flag in shown for flag in ("--variant", "--precision", "--routes", "--profiles", "--backend"))
