"""Files that change while a study runs."""

import numpy as np
import onnx
import pytest

import optroute
from optroute.api.planning import make_plan, set_up
from optroute.files import sha256
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.study.watch import WatchedFiles
from tests.support.program import trials_in
from tests.support.toy import shell_study


def study_with_source(folder, build="", run=""):
    (folder / "kernel.h").write_text("one")
    file = shell_study(folder, build, run, costs=[9, 8, 7])
    file.write_text(file.read_text().replace("[command]", '[command]\nsources = ["kernel.h"]'))
    return file


def test_an_edit_stops_the_study_before_a_trial_rests_on_it_and_nothing_is_lost(tmp_path):
    file = study_with_source(tmp_path, "[ $cost = 7 ] && [ ! -e edited ] && touch edited && echo two > kernel.h")
    with pytest.raises(optroute.InputError, match=r"kernel\.h changed"):
        optroute.tune(file, tmp_path / "s", trials=3, jobs=1, first=["cost=8", "cost=7"])
    assert [trial.value for trial in trials_in(tmp_path / "s")] == [9, 8]
    (tmp_path / "kernel.h").write_text("one")
    assert optroute.resume(tmp_path / "s").best.value == 7


def test_an_edit_during_the_confirmation_delivers_nothing(tmp_path):
    file = study_with_source(tmp_path, "[ $(grep -c 8 builds.log) = 2 ] && rm kernel.h")
    with pytest.raises(optroute.InputError, match=r"kernel\.h was removed"):
        optroute.tune(file, tmp_path / "s", trials=2, first="cost=8")
    assert not (tmp_path / "s" / "best").exists()


def test_the_file_of_a_group_that_changed_is_named_and_a_touch_is_no_change(tmp_path):
    files = [tmp_path / "model.onnx", tmp_path / "weights.bin"]
    for file in files:
        file.write_text("one")
    watched = WatchedFiles(files, sha256(*files))
    files[0].write_text("one")
    watched.check()
    files[1].write_text("three")
    with pytest.raises(optroute.InputError, match=r"weights\.bin changed"):
        watched.check()


def test_a_model_study_watches_its_model_and_its_samples(model, tmp_path):
    (spec,) = onnx.load(model).graph.input
    shape = [dim.dim_value or 2 for dim in spec.type.tensor_type.shape.dim]
    np.savez(sample := tmp_path / "sample.npz", **{spec.name: np.ones(shape, np.float32)})
    settings = Settings.read({"model": model, "inputs": sample, "backend": "onnxruntime", "check_against": "nothing"})
    with set_up(settings, Listener(), runs=False) as setup:
        watched = make_plan(settings, setup, None, Listener()).watched
    for files, file in zip(watched, (model, sample), strict=True):
        files.check()
        file.write_bytes(b"other")
        with pytest.raises(optroute.InputError, match=file.name):
            files.check()


def test_a_link_that_was_turned_to_an_older_file_during_the_set_up_is_noticed(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).write_text(name)
    (link := tmp_path / "model.onnx").symlink_to("two")
    monkeypatch.setattr("optroute.study.watch._SETTLED_NANOSECONDS", 0)
    with pytest.raises(optroute.InputError, match=r"model\.onnx changed"):
        WatchedFiles([link], sha256(tmp_path / "one")).check()


def test_the_accuracy_function_is_watched(model, tmp_path):
    (file := tmp_path / "checks.py").write_text("def same(outputs, reference): return True")
    given = {"accuracy_function": f"{file}:same", "check_against": "default"}
    settings = Settings.read({"model": model, "backend": "onnxruntime", **given})
    with set_up(settings, Listener(), runs=False) as setup:
        *_, watched = make_plan(settings, setup, None, Listener()).watched
    watched.check()
    file.write_text("def same(outputs, reference): return False")
    with pytest.raises(optroute.InputError, match=r"checks\.py changed"):
        watched.check()
