"""Whole runs. Most are named after a fault of trtexec's own tuner that must not come back."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import optroute
from optroute.backends.model import Probe
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.study.events import Listener
from optroute.study.storage.reader import StoredStudy
from optroute.study.warm_start import read_warm_start
from optroute.trtexec import translation
from tests.support.program import record_of
from tests.support.routes import EXAMPLE
from tests.support.toy import toy_study

SWEEP = (f"--tuneBuildRoutes={EXAMPLE}", "--saveEngine=best.plan")
STUDY = "best_config.json.study"


def pair(number):
    return f"--loadInputs=x:x{number}.bin", f"--loadRefOutputs=y:y{number}.bin,'positive':positive{number}.bin"


def test_a_mixed_sweep_gives_its_cache_its_winner_and_every_engine_under_its_own_number(trtexec):
    trtexec.times = {"on/0": 9, "on/1": 11, "off/2": 8, "off/0": 7}
    trtexec(*SWEEP, "--tuningSearch=mixed", "--saveAllEngines", "--memPoolSize=workspace:300", "--tuningResultFile=r")
    header, *rows = trtexec.cache()
    order = ["on/2", "on/0", "on/1", "off/2", "off/0", "off/1"]
    assert [row["build_route"] for row in rows] == ["-fuse={} -gen:tiles={}".format(*o.split("/")) for o in order]
    assert [(row["iter"], row["gpu_time"]) for row in rows] == list(enumerate([10, 9, 11, 8, 7, 10]))
    assert list(rows[0]) == ["iter", "build_route", "crash", "error_message", "accuracy_loss", "gpu_time"]
    assert (header["tuner_version"], header["tuning_expr"], header["searching_algorithm"]) == (
        "1.2.3",
        EXAMPLE,
        "mixed",
    )
    assert header["files"]["onnx"] == str(Path("model.onnx").absolute())
    assert [trtexec.route_in(f"best.plan.iter{number}") for number in range(6)] == order
    assert trtexec.route_in("best.plan") == "off/0"
    assert json.loads(Path("r").read_text())["gpu_time_ms"] == 7
    record = record_of(STUDY)
    assert (record["verdict"], record["deploy"]["trtexec"]) == ("faster", "--setBuildRoute='-fuse=off -gen:tiles=0'")
    assert f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {300 * 2**20})" in record["deploy"]["python"]
    assert "config.avg_timing_iterations = 8" in record["deploy"]["python"]


@pytest.mark.parametrize("algorithm", ["l0", "l1", "l2", "lInf", "cos"])
def test_nan_never_passes(trtexec, algorithm):
    trtexec.spoilers = {"off": lambda outputs: {"y": np.where(outputs["y"] == 0, np.nan, outputs["y"])}}
    flags = ("--accuracyThreshold=0.9", f"--accuracyAlgorithm={algorithm}", "--tuningResultFile=r")
    trtexec("--setBuildRoute=-fuse=off", "--saveEngine=best.plan", *pair(0), *flags, status=1)
    assert json.loads(Path("r").read_text())["accuracy_failed"] is True
    assert not Path("best.plan").exists()


def test_a_wrong_bool_output_fails_without_references_has_no_time_and_is_no_improvement(trtexec):
    trtexec.times = {"on/0": 9, "off/2": 1}
    trtexec.spoilers = {"off/2": lambda outputs: {"positive": ~outputs["positive"]}}
    trtexec(*SWEEP, "--tuningSearch=mixed")
    *_, wrong = rows = trtexec.cache()[1:]
    assert (len(rows), wrong["crash"], wrong["gpu_time"]) == (4, False, None)
    assert wrong["error_message"].startswith("accuracy")
    assert trtexec.route_in("best.plan") == "on/0"


def test_a_lucky_timing_does_not_win(trtexec):
    lucky = iter([5.0])
    noise = random.Random(0)
    trtexec.times = {"off": lambda: next(lucky, noise.gauss(10, 0.1))}
    trtexec("--tuneBuildRoutes=-fuse=[on|off]", "--saveEngine=best.plan")
    assert trtexec.cache()[2]["gpu_time"] == 5
    assert (record_of(STUDY)["verdict"], trtexec.route_in("best.plan")) == ("no-gain", "on")


def test_a_hung_build_costs_a_sweep_one_trial(tmp_path):
    study_file = toy_study(tmp_path, cost=[1], mode=["fine", "hang", "other"])
    result = optroute.tune(study_file, tmp_path / "s", sampler="fast", trials=9, trial_timeout="3s")
    assert {trial.route["mode"]: trial.failure for trial in result.trials} == {
        "fine": None,
        "hang": "timeout",
        "other": None,
    }


def test_files_of_twice_the_size_and_misspelt_names_are_refused(trtexec):
    Path("twice.bin").write_bytes(Path("x0.bin").read_bytes() * 2)
    assert "twice.bin" in trtexec(*SWEEP, "--loadInputs=x:twice.bin", status=2)
    assert "xx" in trtexec(*SWEEP, "--loadInputs=xx:x0.bin", status=2)
    wrong = "--loadRefOutputs=y:twice.bin,positive:positive0.bin"
    assert "twice.bin" in trtexec(*SWEEP, "--loadInputs=x:x0.bin", wrong, "--accuracyThreshold=1", status=2)
    assert not list(Path().glob("best*"))


def test_the_cache_keeps_the_worst_loss_of_all_pairs(trtexec):
    trtexec.spoilers = {"on": lambda outputs: {"y": outputs["y"] * np.float32(1.01)}}
    pairs = ("--refPair=0", *pair(0), "--refPair=1", *pair(1), "--refPair=2", *pair(1))
    trtexec("--tuneBuildRoutes=-fuse=on", "--saveEngine=e", *pairs, "--accuracyThreshold=5", "--accuracyAlgorithm=lInf")
    header, row = trtexec.cache()
    assert (header["accuracy_algorithm"], header["accuracy_parameter"]["epsilon"]) == ("LInf", 5)
    assert row["accuracy_loss"]["y"] == pytest.approx(1, rel=0.01)


def test_losing_engines_go_and_a_damaged_winner_is_not_saved(trtexec):
    trtexec.times = {str(value): 10 + value for value in range(1, 10)}
    trtexec("--tuneBuildRoutes=-gen:depth=[1|2|3|4|5|6|7|8|9]", "--saveEngine=best.plan")
    kept = {trtexec.engines.get(file.read_bytes()) for file in Path(STUDY).rglob("*.engine")}
    assert "0" in kept
    assert not kept & {"8", "9"}
    Path(STUDY, "best", "model.engine").write_bytes(b"damaged")
    assert "best/ is replaced" in trtexec("--continue", "--tuningCacheFile=best_config.json")
    assert trtexec.route_in("best.plan") == "0"


def test_full_times_the_default_although_it_is_not_listed(trtexec):
    trtexec.times = {"0": 12, "1": 11}
    trtexec("--tuneBuildRoutes=-gen:tiles=[0|1]", "--tuningSearch=full", "--saveEngine=best.plan")
    assert (len(trtexec.cache()), trtexec.route_in("best.plan")) == (4, "2")


def test_a_dropped_route_is_never_recorded_as_measured(trtexec):
    trtexec.times = {"on": 1}
    trtexec("--tuneBuildRoutes=-gen:Wide=[on|off]")
    dropped = StoredStudy(STUDY).trials[1]
    assert (dropped.failure, dropped.value, trtexec.cache()[2]["gpu_time"]) == ("build", None, None)
    assert "dropped -gen:Wide=on" in dropped.message


def test_auto_searches_the_expression_and_the_record_marks_numerics(trtexec):
    trtexec.times = {"on/off": 5}
    trtexec("--tuneBuildRoutes=-fuse=[on|off] -gemm:fp16_acc=[on|off]", "--tuningSearch=auto")
    record = record_of(STUDY)
    assert (record["study"]["sampler"], record["winner"]["changes_numerics"]) == ("auto", ["-gemm:fp16_acc"])


def test_a_dry_run_lists_routes_and_leaves_nothing(trtexec):
    before = set(Path().iterdir())
    output = trtexec(*SWEEP, "--dryRun", "--tuningSearch=full")
    assert "Give real ones with --loadInputs" in output
    listed = [line for line in output.splitlines() if line.startswith("[")]
    assert (len(listed), listed[:2]) == (6, ["[0]:-fuse=on -gen:tiles=2", "[1]:-fuse=on -gen:tiles=0"])
    assert (set(Path().iterdir()), trtexec.routes_set) == (before, [])


def test_an_old_line_builds_what_it_asks_for_and_is_told_what_was_ignored(trtexec):
    old = "--explicitBatch --workspace=64 --verbose --tacticSources=-CUDNN --inputIOFormats=fp32:chw --buildOnly"
    output = trtexec(*old.split(), "--outputIOFormats=fp32:chw,bool:chw", "--tuneBuildRoutes=-fuse=off")
    assert "--workspace=64 is read as --memPoolSize=workspace:64." in output
    assert all(f"{flag} is ignored" in output for flag in ("--explicitBatch", "--verbose", "--buildOnly"))
    limit = f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {64 * 2**20})"
    assert limit in record_of(STUDY)["deploy"]["python"]


def test_a_single_build_has_a_dry_run_too(trtexec):
    assert "[0]:" in trtexec("--dryRun", "--saveEngine=best.plan")
    assert not list(Path().glob("best*"))


def test_an_empty_cache_name_leaves_only_the_engine(trtexec):
    trtexec("--tuneBuildRoutes=-fuse=[off]", "--saveEngine=best.plan", "--tuningCacheFile=")
    assert [path.name for path in Path().glob("best*")] == ["best.plan"]


def test_help_on_one_knob(trtexec):
    assert [entry["option"] for entry in json.loads(trtexec("--helpBuildRoute=fuse"))["tuner_options"]] == ["-fuse"]
    assert "Did you mean '-gen:tiles'" in trtexec("--helpBuildRoute=-gen:tile", status=2)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--saveEngine=nowhere/e", "nowhere/e, which --saveEngine names"),
        (f"--saveEngine={'e' * 300}", "Cannot write"),
        ("--inputIOFormats=fp16:chw", "input 'x' is fp32:chw"),
        ("--inputIOFormats=fp32:hwc8", "asks for fp32:hwc8"),
        ("--outputIOFormats=fp32:chw", "output 'positive' is bool:chw"),
        ("--heuristic", "Write --builderOptimizationLevel=2"),
        ("--saveEngine=.", "Cannot write"),
        ("--saveEngine=model.onnx", "both name"),
        ("--int8", "--mixed-precision int8"),
    ],
)
def test_what_cannot_work_is_refused_before_any_build(trtexec, flag, cause):
    assert cause in trtexec(SWEEP[0], flag, status=2)
    assert (trtexec.routes_set, list(Path().glob("best*"))) == ([], [])


@pytest.mark.parametrize("flag", ["--saveEngine=/dev/null", "--tuningResultFile=model.onnx", "--tuningCacheFile=no/c"])
def test_a_dry_run_refuses_the_files_that_a_real_one_could_not_write(trtexec, flag):
    assert flag.partition("=")[0] in trtexec(SWEEP[0], flag, "--dryRun", status=2)


def test_a_dry_run_vouches_for_no_other_gpu_than_the_default_one(trtexec, monkeypatch):
    monkeypatch.setattr(TensorRTBackend, "probe", lambda: Probe("11.1", None, "no driver", builds=True))
    assert "leave out --device" in trtexec("--device=1", "--dryRun", status=2)
    assert "[0]:" in trtexec("--device=0", "--dryRun")


def test_auto_without_an_expression_searches_everything_and_its_cache_tells_each_route(trtexec, monkeypatch):
    monkeypatch.setattr(translation, "_AUTO_TRIALS", 5)
    trtexec("--tuningSearch=auto", "--tuningCacheFile=c")
    study = StoredStudy("c.study")
    assert "max_aux_streams" in study.header.space
    recalled = read_warm_start(Path("c"), study.header.space, {}, Listener()).observations
    assert [seen.key for seen in recalled] == [trial.key for trial in study.trials]
    assert len(recalled) == 5
    assert "Nothing ran" in trtexec("--continue", "--tuningCacheFile=c")
