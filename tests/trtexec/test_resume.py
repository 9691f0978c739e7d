import json
from pathlib import Path

import numpy as np
import pytest

import optroute
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.errors import Crashed, InputError
from optroute.space import Knob, Space
from optroute.space.expression import Expression
from optroute.study.events import Listener
from optroute.study.storage.reader import StoredStudy
from optroute.study.warm_start import read_warm_start
from tests.support import models
from tests.support.program import record_of
from tests.support.routes import CATALOGUE, EXAMPLE

SWEEP = (f"--tuneBuildRoutes={EXAMPLE}", "--saveEngine=best.plan", "--tuningSearch=mixed", "--tuningCacheFile=c.json")
CONTINUE = ("--continue", "--tuningCacheFile=c.json")
DEPTHS = "-gen:depth=[1|2|3|4|5] -fuse=[on|off]"


def write_cache(path, expression, rows, search="fast", version="1.2.3", tail=""):
    """As trtexec would. A row is a route with its time, or with its own fields."""
    argv = ["/bin/trtexec", "--onnx=model.onnx", "--tuneBuildRouteFile=/gone", f"--tuningSearch={search}"]
    argv += ["--saveEngine=best.plan", "--duration=0", "--warmUp=0", "--tuningCacheFile=old-name.json"]
    lines = [{"tuner_version": version, "tuning_expr": expression, "argv": argv}]
    for number, (route, outcome) in enumerate(rows.items()):
        fields = outcome if isinstance(outcome, dict) else {"gpu_time": outcome}
        lines.append({"iter": number, "build_route": route, "crash": False, "error_message": "", **fields})
    Path(path).write_text("".join(f"{json.dumps(line)}\n" for line in lines) + tail)


def interrupt():
    raise KeyboardInterrupt


def test_continue_keeps_the_best_and_the_second_phase_and_ends_well_when_finished(trtexec, monkeypatch):
    trtexec.times = {"on/0": 5, "off/2": interrupt}
    trtexec(*SWEEP, status=130)
    assert len(trtexec.cache("c.json")) == 4
    trtexec.times["off/2"] = 9
    trtexec.routes_set.clear()
    Path("elsewhere").mkdir()
    with monkeypatch.context() as moved:
        moved.chdir("elsewhere")
        trtexec("--continue", "--tuningCacheFile=../c.json")
    assert "-gen:tiles=1" not in trtexec.routes_set
    assert [row["iter"] for row in trtexec.cache("c.json")[1:]] == list(range(6))
    assert trtexec.route_in("best.plan") == "on/0"
    Path("best.plan").unlink()
    assert "Nothing ran" in trtexec(*CONTINUE)
    assert trtexec.route_in("best.plan") == "on/0"
    models.write_model("model.onnx", "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    assert "a change in model" in trtexec(*CONTINUE, status=2)


def test_a_cache_is_never_overwritten_and_its_study_never_lost(trtexec):
    trtexec("--tuneBuildRoutes=-fuse=[off]")
    before = Path("best_config.json").read_text()
    assert "Nothing ran" in trtexec("--tuneBuildRoutes=-fuse=[off]")
    assert "would overwrite it" in trtexec("--tuneBuildRoutes=-fuse:conv=on", status=2)
    assert Path("best_config.json").read_text() == before
    Path("best_config.json").unlink()
    trtexec("--tuneBuildRoutes=-fuse:conv=on")
    assert len(StoredStudy("best_config.json.study.1").trials) == 2


def test_continue_from_a_cache_of_trtexec(trtexec):
    times = {"-gen:depth=0 -fuse=on": 100, "-gen:depth=0 -fuse=off": 99}
    times |= {f"-gen:depth={depth} -fuse=on": 90 + depth for depth in (1, 2, 3, 4)}
    write_cache("c.json", DEPTHS, times, "mixed-fast", tail='{"iter":6,"build_route":"-gen:depth=5 -fuse=on","cra')
    trtexec.times = {"1/on": 7, "2/on": 8, "3/on": 9, "1/off": 7.5}
    assert "1 unreadable line" in trtexec(*CONTINUE)
    built = ["/".join(map(str, list(trial.route.values())[-2:])) for trial in StoredStudy("c.json.study").trials]
    assert built == ["0/on", "1/on", "2/on", "3/on", "5/on", "1/off"]
    assert [row["iter"] for row in trtexec.cache("c.json")[1:]] == list(range(12))
    assert trtexec.route_in("best.plan") == "1/on"
    assert record_of("c.json.study")["speedup"]["estimate"] == pytest.approx(10 / 7)
    assert "Nothing ran" in trtexec(*CONTINUE)
    assert len(trtexec.cache("c.json")) == 13


def test_continue_refuses_another_tuner_version_and_a_file_that_is_no_cache(trtexec):
    write_cache("c.json", EXAMPLE, {"-fuse=on -gen:tiles=2": 1}, version="0.9")
    assert "tuner version 0.9" in trtexec(*CONTINUE, status=2)
    Path("c.json").write_text('{"tuning_expr": "-fuse=on"}')
    assert "lacks its 'argv'" in trtexec(*CONTINUE, status=2)
    Path("c.json").write_text("notes")
    assert "header of a trtexec tuning cache" in trtexec(*CONTINUE, status=2)
    assert "would overwrite it" in trtexec(*SWEEP, status=2)


def test_a_study_starts_from_a_cache_with_the_values_that_it_has(trtexec):
    write_cache("c.json", DEPTHS, {"-gen:depth=0 -gone=1": 10, "-gen:depth=3 -gone=1": 5})
    result = optroute.tune("model.onnx", "s", from_="c.json", trials=2, duration="1ms", warm_up="1ms")
    assert 3 in result.trials[0].space["-gen:depth"].values
    assert result.verdict == "no-gain"


def test_only_rows_that_passed_have_a_cost(tmp_path):
    rows = {
        "-gen:depth=0 -fuse=on -gone=1": 1.5,
        "-gen:depth=1": {"gpu_time": 1.0, "error_message": "child exited with status 1", "accuracy_loss": {"y": 1}},
        "-gen:depth=2": {"gpu_time": None, "crash": True},
        "-gen:depth=3": float("nan"),
        "-gen:depth=4": 0,
        "-gen:depth=5": "2.5",
    }
    write_cache(tmp_path / "c", DEPTHS, rows, tail="\r\n[1]\n{")
    space = Space(Expression.parse(DEPTHS).knobs(CATALOGUE))
    prior = read_warm_start(tmp_path / "c", space, {}, Listener())
    assert [(space.decode(seen.key)["-gen:depth"], seen.cost, seen.failure) for seen in prior.observations] == [
        (0, 1.5, None),
        (1, None, "accuracy"),
        (2, None, "crash"),
        (5, 2.5, None),
    ]
    assert prior.dropped_knobs == ("-gone",)
    with pytest.raises(InputError, match="header"):
        read_warm_start(Path(__file__), space, {}, Listener())


def test_auto_soon_tries_what_a_cache_found_and_times_it_again(tmp_path):
    space = Space(Knob(f"-k{number}", ["on", "off"]) for number in range(100))
    rows = {"-k0=on": 100, **{f"-k{number}=off": 70 if number == 41 else 100 for number in range(100)}}
    write_cache(tmp_path / "c", "", rows)
    result = optroute.minimize(lambda r: 9 if r["-k41"] == "off" else 10, space, trials=2, seed=0, from_=tmp_path / "c")
    assert (result.best.route["-k41"], result.best.value) == ("off", 9)


def test_starting_from_a_cache_tells_of_its_unreadable_lines(tmp_path, caplog):
    write_cache(tmp_path / "c", "", {"-k=off": 1})
    with (tmp_path / "c").open("a") as cache:
        cache.write('\n{"iter": 1, "build_ro')
    optroute.minimize(lambda route: 1, Space([Knob("-k", ["on", "off"])]), trials=1, from_=tmp_path / "c")
    assert "unreadable line" in caplog.text


def test_crashes_of_a_broken_gpu_leave_the_cache_and_are_tried_again(trtexec, monkeypatch):
    def crash(*_):
        raise Crashed("The GPU fell off the bus.")

    with monkeypatch.context() as broken:

        def crash_and_break_the_builder():
            broken.setattr(TensorRTBackend, "build", crash)
            crash()

        trtexec.times = {"on/0": 9, "on/1": crash_and_break_the_builder}
        output = trtexec(*SWEEP[:2], "--tuningCacheFile=c.json", "--saveAllEngines", status=75)
    assert "their routes will be tried again: 2, 3." in output
    assert [(row["iter"], row["crash"]) for row in trtexec.cache("c.json")[1:]] == [(0, False), (1, False)]
    assert sorted(file.name for file in Path().glob("best.plan*")) == ["best.plan.iter0", "best.plan.iter1"]
    trtexec.times = {"off/2": 5}
    assert "another cache" not in trtexec(*CONTINUE)
    assert [row["gpu_time"] for row in trtexec.cache("c.json")[1:]] == [10, 9, 10, 5]
    assert trtexec.route_in("best.plan") == "off/2"


@pytest.mark.parametrize("folder", ["run,1", "09:30"])
@pytest.mark.parametrize("given", ["x:run,1/a.bin", '"x":run,1/a.bin', "run,1/x.npy"])
def test_the_cache_names_the_very_files_that_the_study_read(trtexec, monkeypatch, folder, given):
    samples = Path(folder, "run,1").absolute()
    samples.mkdir(parents=True)
    Path("x0.bin").rename(samples / "a.bin")
    np.save(samples / "x.npy", np.ones((2, 4), np.float32))
    Path("model.onnx").rename(Path(folder, "model.onnx"))
    with monkeypatch.context() as moved:
        moved.chdir(folder)
        trtexec("--tuneBuildRoutes=-fuse=[off]", "--tuningCacheFile=../c.json", f"--loadInputs={given}")
    assert trtexec.cache("c.json")[0]["files"].get("inputs") == (
        {"x": str(samples / "a.bin")} if ":" in given else None
    )
    assert "Nothing ran" in trtexec(*CONTINUE)
