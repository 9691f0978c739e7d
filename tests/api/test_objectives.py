"""Objectives, limits, fronts and shares of the gain, from end to end on each kind of study."""

import json
import shutil
import subprocess
import sys
import time

import optuna
import pytest

import optroute
from tests.support import nvml
from tests.support.program import QUICK, record_of
from tests.support.program import optroute as run

SPACE = optroute.Space([optroute.Knob("clock", [1, 2, 3, 4], 2), optroute.Knob("waste", [1, 0])])
# Synthetic: a higher clock is faster and costs more energy, and waste is worse on both counts.
TRADE_OFF = """
[study]
objective = ["latency", "energy"]
limit = ["energy<=17"]
trials = 10
[command]
build = ["sh", "-c", 'echo $CLOCK $WASTE > "$0"', "{artifact}"]
run = ["awk", '{ printf "{\\"latency\\": %f, \\"energy\\": %f}", 12 / $1 + $2, $1 * $1 + $2 }', "{artifact}"]
[knobs.clock]
values = [1, 2, 4, 5]
default = 2
env = "CLOCK"
group = "kernel"
[knobs.waste]
values = [1, 0]
env = "WASTE"
group = "compiler"
"""


def trade_off(route):
    return {"latency": 12 / route["clock"] + route["waste"], "energy": route["clock"] ** 2 + route["waste"]}


@pytest.mark.parametrize(
    ("goal", "limits", "clock"),
    [
        ("latency", None, 4),
        ("throughput", None, 4),
        ("energy", None, 1),
        ("latency+0.5*energy", None, 2),
        ("latency", "energy<=9", 3),
        ("energy", "throughput>=150", 2),
    ],
)
def test_minimize_follows_its_goal_and_limits(goal, limits, clock):
    result = optroute.minimize(trade_off, SPACE, "random", 8, 0, goal=goal, limits=limits, confirm=True)
    assert result.best.route == {"clock": clock, "waste": 0}
    assert {trial.failure for trial in result.trials} == ({None, "limit"} if limits else {None})
    assert result.verdict in ("faster", "default-failed")


def test_minimize_gives_a_front():
    result = optroute.minimize(trade_off, SPACE, trials=8, seed=0, goal=["latency", "energy"])
    assert [trial.values for trial in result.front] == [(3, 16), (4, 9), (6, 4), (12, 1)]


def test_minimize_reads_energy_from_the_counter_or_refuses(monkeypatch):
    def work(route):
        started = time.monotonic()
        time.sleep(0.3)
        return {"seconds": time.monotonic() - started, "runs": 5}

    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    best = optroute.minimize(work, SPACE, trials=1, goal="energy").best
    assert best.value == pytest.approx(nvml.WATTS * best.metrics["seconds"] / 5, rel=0.35)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(optroute.InputError, match="NVML"):
        optroute.minimize(lambda route: 1, SPACE, trials=1, goal="energy")


def test_a_command_study_gives_a_front_to_pick_from_and_the_gain_of_each_group(tmp_path):
    (tmp_path / "study.toml").write_text(TRADE_OFF)
    result = optroute.tune(tmp_path / "study.toml", tmp_path / "out", seed=0)
    record = result.record
    assert result.artifact.read_text() == "4 0\n"
    assert record["study"]["failures"] == {"limit": 2}
    assert record["speedup"]["estimate"] == pytest.approx(7 / 3)
    gains = {group: share["speedup"]["estimate"] for group, share in record["gains"].items()}
    assert gains == pytest.approx({"compiler": 4 / 3, "kernel": 6 / 3})
    assert [point["values"] for point in record["front"]] == [[3, 16], [6, 4], [12, 1]]
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/out/study.db")
    assert {trial.number for trial in stored.best_trials} == {point["trial"] for point in record["front"]}

    run("finish", tmp_path / "out", "--pick", record["front"][-1]["trial"])
    picked = record_of(tmp_path / "out")
    assert result.artifact.read_text() == "1 0\n"
    assert (picked["objective"]["confirmed"], picked["speedup"]["estimate"]) == ("energy", pytest.approx(5))


def test_energy_without_a_counter_is_refused_and_the_folder_stays_usable(tmp_path, without_gpu):
    (tmp_path / "study.toml").write_text('[command]\nbuild = ["touch", "{artifact}"]\nrun = ["echo", "1"]')
    tune = ("tune", tmp_path / "study.toml", "--study", tmp_path / "out", "--trials", 1)
    assert "NVML" in run(*tune, "--objective", "energy", status=2, env=without_gpu)
    run(*tune)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_gcc_rebuilds_the_delivered_artifact_from_the_response_file(tmp_path):
    (tmp_path / "f.c").write_text("const char text[] = TEXT;")
    (tmp_path / "study.toml").write_text(f"""
        [command]
        build = ["gcc", "{{flags}}", "-c", "-o", "{{artifact}}", "f.c"]
        run = ["echo", "1"]
        artifact = "f.o"
        [knobs.text]
        values = {json.dumps([f'"{"long " * 50}"', '"so short"'])}
        flag = "-DTEXT={{value}}"
        [knobs.idle]
        flag = "-Wall"
    """)
    result = optroute.tune(tmp_path / "study.toml", tmp_path / "out", trials=4, objective="size")
    assert result.verdict == "faster"
    assert sum(trial.same_as is not None for trial in result.trials) == 2
    response_file = result.artifact.with_name(result.record["deploy"]["options_file"])
    subprocess.run(["gcc", f"@{response_file}", "-c", "f.c"], cwd=tmp_path, check=True)
    assert (tmp_path / "f.o").read_bytes() == result.artifact.read_bytes()


def test_a_model_study_has_objectives_limits_and_a_front(model, tmp_path):
    tune = ("tune", model, "--backend", "onnxruntime", "--study", tmp_path / "out", "--trials", 1, *QUICK)
    assert "NVML" in run(*tune, "--objective", "energy", status=2)
    run(*tune, "--objective", "size,throughput", "--limit", "memory<=64GiB")
    record = record_of(tmp_path / "out")
    (size, throughput), metrics = record["front"][0]["values"], record["winner"]["metrics"]
    assert size == metrics["size"] == (tmp_path / "out" / "best" / record["artifact"]["path"]).stat().st_size
    assert throughput > 0
    assert metrics["memory"] > 0
