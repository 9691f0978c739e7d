"""What `--from` takes over from an older study or a copy of its `best/`, and what it says that it cannot."""

import json
import logging
import shutil

import numpy as np
import onnx
import pytest

import optroute
from optroute.api.tune import settings_for
from optroute.settings.earlier import EarlierStudy
from optroute.settings.inheritance import inherit
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from tests.support import models
from tests.support.in_process import tuned, without_workers
from tests.support.program import record_of

OLDER = {
    "metric": "cos",
    "threshold": 0.01,
    "statistic": "mean",
    "objective": ["size"],
    "limit": ["p99<=9s", "size<=1GiB"],
    "pin": {"enable_mem_pattern": "false", "variant": "half.onnx"},
    "exclude": ["optimizer:*"],
    "cuda_graph": False,
    "min_gain": "5%",
}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    np.savez(folder / "in.npz", x=np.ones((3, 32), np.float32))
    files = {"variant": models.half(folder / "half.onnx", "n"), "inputs": folder / "in.npz"}
    with pytest.MonkeyPatch.context() as patch:
        without_workers(patch)
        tuned(models.perceptron(folder / "m.onnx", "n"), folder / "study", **OLDER, **files)
    shutil.copytree(folder / "study/best", folder / "copy")
    model = onnx.load(folder / "m.onnx")
    model.graph.initializer[0].raw_data = model.graph.initializer[2].raw_data * 2
    onnx.save(model, folder / "new.onnx")
    return folder


@pytest.fixture(autouse=True)
def in_process(monkeypatch, caplog):
    without_workers(monkeypatch)
    caplog.set_level(logging.INFO, "optroute")


def inherited(old, model="m.onnx", source="study", reset=(), **said):
    return inherit(settings_for(old / model, {"from_": old / source, **said}), None, reset, Listener()).settings


@pytest.mark.parametrize("source", ["study", "copy"])
def test_all_that_is_unsaid_is_inherited_and_listed(old, source, tmp_path, caplog):
    record = optroute.tune(old / "m.onnx", tmp_path, from_=old / source).record
    assert record["settings"] == {**record_of(old / "study")["settings"], "from_": str(old / source)}
    assert record["study"]["identity"] == record_of(old / "study")["study"]["identity"]
    assert "--limit 'p99<=9s' --limit 'size<=1GiB'" in caplog.messages[0]
    assert all(flag in caplog.messages[0] for flag in ("--no-cuda-graph", "--warm-up 1ms", "--threshold 0.01"))
    assert "not inherited" not in caplog.text


def test_a_record_of_the_first_releases_gives_the_same_settings(old, tmp_path):
    record = record_of(old / "study")
    del record["settings"]
    (tmp_path / "record.json").write_text(json.dumps(record))
    then, now = (EarlierStudy.read(StudyFolder(path)).settings.given() for path in (old / "study", tmp_path))
    del then["trials"], then["min_gain"]  # Those releases had no --min-gain.
    assert now == {**then, "objective": ["min:size"], "limit": ["p99<=9000", "size<=1073741824"]}


def test_what_is_said_replaces_only_its_own_kind(old, caplog):
    settings = inherited(old, budget="1h", limit="p99<=1s", pin="enable_mem_pattern=true", threshold=0.5)
    assert (settings.trials, settings.limit, settings.metric) == (None, ["p99<=1s", "size<=1GiB"], "cos")
    assert settings.pin == {"variant": "half.onnx", "enable_mem_pattern": "true"}
    assert inherited(old, metric="cos").threshold == 0.01
    assert "not inherited" not in caplog.text
    assert inherited(old, metric="l0").threshold is None
    assert "--threshold 0.01 is not inherited. It does not go with the new --metric" in caplog.text
    assert inherited(old, check_against="nothing").metric is None


def test_reset_leaves_settings_out(old):
    settings = inherited(old, reset=["limit,cuda-graph", "--pin"])
    assert (settings.limit, settings.cuda_graph, settings.pin, settings.metric) == ([], True, {}, "cos")
    assert set(inherited(old, reset="all").given()) == {"model", "from_"}
    with pytest.raises(optroute.InputError, match="Did you mean 'limit'"):
        inherited(old, reset="limits")


def test_a_variant_of_the_old_weights_is_named_and_left_out_with_its_pin(old, tmp_path, caplog):
    record = optroute.tune(old / "new.onnx", tmp_path, from_=old / "copy").record
    assert "half.onnx is not inherited. It holds the older model's weights." in caplog.text
    assert "--pin variant=half.onnx is not inherited" in caplog.text
    assert (record["workload"]["variants"], record["settings"]["pin"]) == ({}, {"enable_mem_pattern": "false"})


def test_a_variant_that_is_made_again_carries_over(old, tmp_path):
    record = record_of(old / "study")
    record["workload"]["variants"]["half.onnx"]["sha256"] = "of the older weights"
    record["settings"] |= {"precision": ["fp16"]}
    (tmp_path / "record.json").write_text(json.dumps(record))
    settings = inherited(old, "new.onnx", tmp_path)
    assert (settings.variant, settings.precision) == ([old / "half.onnx"], [])


def with_settings(old, copy, **changes):
    record = record_of(old / "study")
    record["settings"] = {name: value for name, value in (record["settings"] | changes).items() if value}
    (copy / "record.json").write_text(json.dumps(record))
    return copy


@pytest.mark.parametrize(
    ("name", "gone"),
    [
        ("inputs", ["/gone/in.npz"]),
        ("inputs", ["/gone/*.npz"]),
        ("inputs", ["'x':/gone/x.npy"]),
        ("references", ["/gone/out.npz"]),
        ("variant", ["/gone/half.onnx"]),
        ("accuracy_function", "/gone/judge.py:judge"),
    ],
    ids=str,
)
def test_an_inherited_file_that_is_missing_stops_the_run(old, tmp_path, name, gone):
    source, flag = with_settings(old, tmp_path, **{name: gone}), name.replace("_", "-")
    with pytest.raises(optroute.InputError, match=f"used --{flag} /gone/.*Give --{flag} .*--reset {flag}$"):
        optroute.tune(old / "new.onnx", tmp_path / "new", from_=source)
    assert not (tmp_path / "new").exists()
    assert name not in inherited(old, source=source, reset=name).given()


def test_a_missing_file_that_is_not_inherited_stops_nothing(old, tmp_path):
    source = with_settings(old, tmp_path, inputs=["/gone/in.npz"], references=["/gone/out.npz"])
    assert inherited(old, source=source, inputs=old / "in.npz").inputs == [str(old / "in.npz")]
    assert inherited(old, source=source, reset="inputs").references == []


def test_a_pattern_of_samples_is_inherited(old, tmp_path):
    pattern = [str(old / "*.npz")]
    assert inherited(old, source=with_settings(old, tmp_path, inputs=pattern)).inputs == pattern


def test_a_backend_that_was_chosen_unasked_is_inherited_too(old, tmp_path):
    source = with_settings(old, tmp_path, backend=None)
    assert inherited(old, source=source).backend == "onnxruntime"
    assert inherited(old, source=source, reset="backend").backend is None


def test_mixed_precision_carries_over_to_new_weights_with_its_pins(old, tmp_path):
    asked = {"mixed_precision": ["int8"], "pin_nodes": {"*": "fp32"}}
    source = with_settings(old, tmp_path, variant=None, **asked)
    assert asked.items() <= inherited(old, "new.onnx", source).given().items()
    assert list(inherited(old, source=source, pin_nodes="y=int8").pin_nodes) == ["y", "*"]
    assert inherited(old, source=source, precision="fp16").mixed_precision == ["int8"]


@pytest.mark.parametrize(
    "said",
    [{"variant": "new.onnx"}, {"check_against": "nothing"}, {"precision": "fp32,fp16"}, {"reset": "mixed-precision"}],
    ids=str,
)
def test_what_contradicts_mixed_precision_displaces_it_and_its_pins(old, tmp_path, said, caplog):
    source = with_settings(old, tmp_path, variant=None, mixed_precision=["int8"], pin_nodes={"y": "fp32"})
    assert not {"mixed_precision", "pin_nodes"} & inherited(old, source=source, **said).given().keys()
    assert "--pin-nodes y=fp32 is not inherited" in caplog.text


def test_mixed_precision_displaces_an_older_variant(old, caplog):
    assert inherited(old, mixed_precision="int8").variant == []
    assert "half.onnx is not inherited. It does not go with the new --mixed-precision" in caplog.text


def test_the_same_command_resumes_after_the_older_study_has_gone(old, tmp_path):
    source = shutil.copytree(old / "copy", tmp_path / "release")
    first = optroute.tune(old / "m.onnx", tmp_path / "s", from_=source, reset="limit")
    shutil.rmtree(source)
    assert optroute.tune(old / "m.onnx", tmp_path / "s", from_=source, reset="limit").record == first.record


@pytest.mark.parametrize("file", ["study/study.db", "copy/record.json", "copy/model.onnx"])
def test_a_studys_own_file_is_not_taken_for_a_tuning_cache(old, file):
    with pytest.raises(optroute.InputError, match=f"Give {(old / file).parent}"):
        inherited(old, source=file)
