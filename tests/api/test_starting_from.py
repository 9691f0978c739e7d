"""Which changes let `--from` keep an older study's artifact. TensorRT-RTX builds it, and a scripted GPU runs it."""

import shutil
from pathlib import Path

import pytest

import optroute
from optroute.api import planning
from tests.support.family import Stamps, register
from tests.support.scripted_gpu import ScriptedGpu, write_model

STUDY = {"shapes": "2x4", "max_shapes": "8x4", "trials": 1, "duration": "1ms", "warm_up": "1ms"}


@pytest.fixture
def scripted_gpu(monkeypatch):
    return ScriptedGpu.install(monkeypatch)


@pytest.fixture
def is_reused(scripted_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("model.onnx", batch="n")
    starts, read = [], planning.read_warm_start
    monkeypatch.setattr(planning, "read_warm_start", lambda *arguments: starts.append(read(*arguments)) or starts[-1])

    def reused(then, now, between=lambda: None, source="old"):
        optroute.tune("model.onnx", "old", **{**STUDY, **then})
        between()
        optroute.tune("model.onnx", "new", from_=source, reset="all", **{**STUDY, **now})
        return starts[-1].incumbent is not None

    return reused


@pytest.mark.parametrize("now", [{}, {"statistic": "mean"}, {"objective": "size"}, {"exclude": "-fuse"}], ids=str)
def test_another_way_of_judging_keeps_the_artifact(is_reused, now):
    assert is_reused({}, now)


@pytest.mark.parametrize("change", [{"profiles": 2}, {"include": "-gen:*"}, {"opt_shapes": "8x4"}], ids=str)
@pytest.mark.parametrize("is_new", [True, False])
def test_a_setting_of_a_family_that_comes_or_goes_rules_it_out(is_reused, change, is_new):
    assert not (is_reused({}, change) if is_new else is_reused(change, {}))


@pytest.mark.parametrize("is_intact", [True, False])
def test_a_copy_of_best_lends_its_file_unless_that_has_changed(is_reused, is_intact):
    def copy():
        shutil.move("old/best", "release")
        if not is_intact:
            Path("release/model.engine").write_bytes(b"other")

    assert is_reused({}, {}, copy, "release") == is_intact


def test_a_new_family_answers_for_itself(is_reused, monkeypatch):
    register(monkeypatch)
    assert not is_reused({}, {}, lambda: monkeypatch.setattr(Stamps, "identity", lambda self: {"stamps": "other"}))


def test_a_route_that_is_now_forbidden_is_not_delivered(is_reused, scripted_gpu):
    scripted_gpu.times = {"off/2": 1}
    routes = {"routes": "-fuse=[on|off] -gen:tiles=[2]", "trials": 2}
    assert not is_reused(routes, {**routes, "forbid": "-fuse=off"})
    assert scripted_gpu.route_in("old/best/model.engine") == "off/2"
    assert scripted_gpu.route_in("new/best/model.engine") == "on/2"
