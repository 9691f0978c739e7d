"""Exports, read with Triton's schema. ONNX Runtime runs the models, and TensorRT-RTX builds the engines."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import optroute
from optroute import InputError, export
from optroute.backends.tensorrt.profile import Profile
from optroute.cli.app import make_app
from optroute.exporters.triton import repository
from optroute.exporters.triton.config import Serving
from optroute.exporters.triton.tensorrt import profile_notes
from optroute.record import ServedShape, read_record
from tests.support import models, scripted_gpu, served_models
from tests.support.in_process import tuned, without_workers
from tests.support.program import ROOT, record_of
from tests.support.triton import profile_chosen, read_config, signature

RANGE = {"shapes": ["8x16@3", "2x4@1"], "min_shapes": "1x4", "max_shapes": "16x32"}
TYPES = {"float": "TYPE_FP32", "float16": "TYPE_FP16", "int64": "TYPE_INT64", "bool": "TYPE_BOOL"}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    without_workers(monkeypatch)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    pin = {"intra_op_num_threads": 1, "enable_mem_pattern": False, "allow_spinning": False}
    with pytest.MonkeyPatch.context() as patch:
        without_workers(patch)
        return tuned(models.encoder(folder / "my encoder.onnx"), folder / "study", pin=pin, **RANGE)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """A `best/` whose engine has a general profile and one for 4x4 alone."""
    folder = tmp_path_factory.mktemp("engine")
    scripted_gpu.write_model(folder / "m.onnx", batch="n")
    shapes = {"shapes": ["4x4@3", "2x4@1"], "min_shapes": "1x4", "max_shapes": "8x4"}
    with pytest.MonkeyPatch.context() as patch:
        scripted_gpu.ScriptedGpu.install(patch)
        pin = {"profile:exact:4x4": True}
        return tuned(folder / "m.onnx", folder / "s", backend="tensorrt", profiles=2, pin=pin, **shapes) / "best"


def edited(best, copy, edit):
    shutil.copytree(best, copy)
    record = json.loads((copy / "record.json").read_text(encoding="utf-8"))
    edit(record)
    (copy / "record.json").write_text(json.dumps(record))
    return copy


def as_graphs(record):
    """The scripted GPU launches none."""
    record["winner"]["timing"]["shapes"][0]["cuda_graph"] = True


def session_signature(file):
    session = onnxruntime.InferenceSession(file)
    return {
        tensor.name: (TYPES[tensor.type[7:-1]], [dim if isinstance(dim, int) else -1 for dim in tensor.shape] or [1])
        for tensor in (*session.get_inputs(), *session.get_outputs())
    }


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def contents(folder):
    return {str(file.relative_to(folder)): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def test_an_onnx_model_is_served_as_it_was_timed(study, tmp_path):
    exported = export(shutil.copytree(study / "best", tmp_path / "copy"), to="triton", out=tmp_path / "repo")
    config = read_config(tmp_path / "repo/my_encoder")
    assert exported.file == tmp_path / "repo/my_encoder/1/model.onnx"
    assert exported.file.read_bytes() == (study / "best/model.onnx").read_bytes()
    assert signature(config) == session_signature(exported.file)
    assert (config.backend, config.max_batch_size, config.HasField("dynamic_batching")) == ("onnxruntime", 0, False)
    assert (config.optimization.graph.level, config.instance_group[0].kind) == (2, config.instance_group[0].KIND_CPU)
    assert {name: value.string_value for name, value in config.parameters.items()} == {
        "intra_op_thread_count": "1",
        "execution_mode": "0",
        "enable_mem_arena": "1",
        "enable_mem_pattern": "0",
    }
    assert [each.inputs["ids"].dims for each in config.model_warmup] == [[8, 16], [2, 4]]
    assert any("cannot set session.intra_op.allow_spinning=0," in note for note in exported.notes)


def graph(text, **weights):
    return lambda path: models.write_model(path, text, **weights)


@pytest.mark.parametrize(
    ("write", "settings", "obstacle"),
    [
        (models.perceptron, {}, "first axis of 'x' is fixed"),
        (models.odd, {"shapes": "n:3"}, "first axis of 'scale' is fixed"),
        (graph("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"), {"shapes": "1x2"}, "largest tuned batch is 1"),
        (served_models.detector, {"shapes": "3x8"}, "'found' does not have one row for each"),
    ],
)
def test_tensors_match_the_file_and_only_a_true_batch_is_joined(write, settings, obstacle, tmp_path):
    study = tuned(write(tmp_path / "m.onnx"), tmp_path / "s", **settings)
    exported, config = export(study, out=tmp_path / "repo"), read_config(tmp_path / "repo/m")
    assert (signature(config), config.max_batch_size) == (session_signature(exported.file), 0)
    assert config.model_warmup and ("no scalars" in " ".join(exported.notes)) == (write is models.odd)
    with pytest.raises(InputError, match=f"cannot join requests.*{obstacle}"):
        export(study, out=tmp_path / "repo", dynamic_batching=True)


def test_a_model_that_fails_on_zeros_gets_no_warm_up_and_is_batched_by_its_samples(tmp_path):
    np.savez(tmp_path / "years.npz", year=np.arange(2000, 2008))
    study = tuned(served_models.lookup(tmp_path / "m.onnx"), tmp_path / "s", inputs=tmp_path / "years.npz")
    assert "There is no warm-up" in " ".join(export(study, out=tmp_path).notes)
    config = read_config(tmp_path / "m")
    assert (config.max_batch_size, config.input[0].dims, len(config.model_warmup)) == (0, [-1], 0)
    moved = (tmp_path / "years.npz").rename(tmp_path / "moved.npz")
    with pytest.raises(InputError, match=r"cannot join requests.*ONNX Runtime failed.*give real ones with --inputs"):
        export(study, out=tmp_path, dynamic_batching=True)
    np.savez(tmp_path / "few.npz", year=np.arange(2000, 2003))
    with pytest.raises(InputError, match=r"where 8 is expected\. Give --inputs of the shapes that were tuned\.$"):
        export(study, out=tmp_path, dynamic_batching=True, inputs=tmp_path / "few.npz")
    with pytest.raises(InputError, match=r"^(?!Triton).*years\.npz"):
        export(study, out=tmp_path, dynamic_batching=True, inputs=tmp_path / "years.npz")
    words = map(str, ("export", study, "--out", tmp_path, "--dynamic-batching", "--inputs", moved))
    printed = CliRunner().invoke(make_app(["export"]), list(words)).output
    assert "with the shape [batch, 1]: year, rate." in " ".join(printed.split())
    assert read_config(tmp_path / "m").max_batch_size == 8


def test_a_variant_is_served_with_its_own_types(model, tmp_path):
    study = tuned(model, tmp_path / "s", variant=models.half(tmp_path / "half.onnx"), pin="variant=half.onnx")
    assert "x (float16, not float32)" in " ".join(export(study, out=tmp_path / "repo").notes)
    assert signature(read_config(tmp_path / "repo/model"))["x"] == ("TYPE_FP16", [4, 32])


def test_a_mixed_precision_result_is_served_with_the_models_own_types(model, tmp_path):
    for index, x in enumerate(np.random.default_rng(0).normal(size=(4, 4, 32)).astype(np.float32)):
        np.savez(tmp_path / f"{index}.npz", x=x)
    given = {"inputs": list(tmp_path.glob("*.npz")), "mixed_precision": "int8", "pin_nodes": "y=int8", "threshold": 0.2}
    study = tuned(model, tmp_path / "s", **given)
    exported = export(study, out=tmp_path / "repo")
    assert any("Integer" in node.op_type or "Quant" in node.op_type for node in onnx.load(exported.file).graph.node)
    assert signature(read_config(tmp_path / "repo/model")) == session_signature(model)


def test_an_engine_keeps_its_profiles_and_graphs(engine, tmp_path):
    exported = export(edited(engine, tmp_path / "best", as_graphs), out=tmp_path / "repo")
    config, deploy = read_config(tmp_path / "repo/m"), record_of(engine.parent)["deploy"]
    assert (tmp_path / "repo/m/1/model.plan").read_bytes() == (engine / "model.engine").read_bytes()
    assert (config.backend, config.max_batch_size) == ("tensorrt", 8)
    assert config.dynamic_batching.preferred_batch_size == [1]
    rows = [-1, 4]
    assert signature(config) == {"x": ("TYPE_FP32", rows), "y": ("TYPE_FP32", rows), "positive": ("TYPE_BOOL", rows)}
    chosen = {f"{n}x4": profile_chosen(config, deploy["profiles"], {"x": (n, 4)}) for n in (1, 2, 4, 8)}
    assert chosen == {"1x4": 0, "8x4": 0, **deploy["profile_of_shape"]} == {"1x4": 0, "2x4": 0, "4x4": 1, "8x4": 0}
    assert config.optimization.cuda.graphs
    assert [(spec.batch_size, spec.input["x"].dim) for spec in config.optimization.cuda.graph_spec] == [(4, [4])]
    assert [(each.batch_size, each.inputs["x"].dims) for each in config.model_warmup] == [(4, [4]), (2, [4])]
    assert not [note for note in exported.notes if "profile" in note]


def test_an_engines_requests_are_joined_when_asked(engine, tmp_path):
    export(engine, out=tmp_path, dynamic_batching=True)
    config = read_config(tmp_path / "m")
    assert (config.max_batch_size, config.HasField("dynamic_batching"), config.input[0].dims) == (8, True, [4])
    assert not config.dynamic_batching.preferred_batch_size


def test_an_engine_without_its_model_gets_no_batch_size_and_says_why(engine, model, tmp_path):
    def elsewhere(record):
        as_graphs(record)
        record["workload"]["model"]["path"] = str(model)

    best = edited(engine, tmp_path / "best", elsewhere)
    notes, config = " ".join(export(best, out=tmp_path, name="m").notes), read_config(tmp_path / "m")
    assert (config.max_batch_size, config.optimization.cuda.graph_spec[0].input["x"].dim) == (0, [4, 4])
    assert not config.model_warmup and "launches no CUDA graph" in notes and "Give its path with --model" in notes
    for given in ({"dynamic_batching": True}, {"model": model}):
        with pytest.raises(InputError, match="The model that was tuned is not at"):
            export(best, out=tmp_path, name="m", **given)
    export(best, out=tmp_path, name="m", model=engine.parents[1] / "m.onnx")
    assert read_config(tmp_path / "m").max_batch_size == 8


@pytest.mark.parametrize(("batch", "y", "most"), [(1, [1, 4], 1), (1, [-1, 4], 0), (2, [2, 4], 2), (2, [2], 0)])
def test_a_static_engine_gets_a_batch_size_for_its_graph_if_its_shapes_stay(batch, y, most, tmp_path, monkeypatch):
    def with_output(record):
        as_graphs(record)
        record["winner"]["build"]["details"]["output_dims"]["y"] = y

    scripted_gpu.ScriptedGpu.install(monkeypatch)
    scripted_gpu.write_model(tmp_path / "m.onnx", batch)
    study = tuned(tmp_path / "m.onnx", tmp_path / "s", backend="tensorrt")
    notes = export(edited(study / "best", tmp_path / "copy", with_output), out=tmp_path).notes
    assert read_config(tmp_path / "m").max_batch_size == most
    assert ("launches no CUDA graph" in " ".join(notes)) == (not most)


@pytest.mark.parametrize(("opt", "has_model", "chosen"), [([3, 4], True, 1), ([3, 4], False, 0)])
def test_a_note_tells_when_tritons_distance_picks_another_profile(opt, has_model, chosen, engine, tmp_path):
    def tuned_for(record):
        record["winner"]["build"]["details"]["profiles"][0]["opt"]["x"] = opt
        record["workload"]["model"]["path"] += "" if has_model else ".gone"

    best = edited(engine, tmp_path / "best", tuned_for)
    notes, profiles = export(best, out=tmp_path, name="m").notes, read_record(best).winner.build.details["profiles"]
    assert profile_chosen(read_config(tmp_path / "m"), profiles, {"x": (4, 4)}) == chosen
    assert ("4x4 was timed on profile 1, but Triton will run it on profile 0" in " ".join(notes)) == (not chosen)


def test_an_older_engine_whose_profiles_tie_is_told_how_to_keep_its_gain(engine, tmp_path):
    def as_first_released(record):
        details = record["winner"]["build"]["details"]
        details["profiles"][0]["opt"], details["plugins"] = {"x": [4, 4]}, ["/opt/libmine.so"]
        del details["output_dims"], details["shape_tensors"], record["settings"]

    best = edited(engine, tmp_path / "best", as_first_released)
    notes = " ".join(export(best, out=tmp_path).notes)
    assert "4x4 was timed on profile 1, but Triton will run it on profile 0" in notes
    assert "tensorrt,plugins=libmine.so" in notes and "never calls its getCreators" in notes
    assert "was timed on" not in " ".join(export(best, out=tmp_path, name="exact", profile=1).notes)
    config = read_config(tmp_path / "exact")
    assert (config.instance_group[0].profile, [each.name for each in config.model_warmup]) == (["1"], ["4x4"])
    with pytest.raises(InputError, match="has 2 profiles"):
        export(best, out=tmp_path, profile=2)


def test_loading_only_the_general_profile_is_said_to_lose_the_exact_one(engine, tmp_path):
    notes = " ".join(export(engine, out=tmp_path, profile=0).notes)
    assert "4x4 was timed on profile 1, but Triton will run it on profile 0" in notes


def test_tritons_distance_compares_each_axis_with_the_one_before():
    """A profile for exactly 4x256 is therefore farther from that shape than one for 9x128."""
    shapes = {"x": (4, 256)}
    exact, general = Profile(shapes, shapes, shapes), Profile({"x": (1, 8)}, {"x": (9, 128)}, {"x": (32, 256)})
    serving = Serving("tensorrt", "", [], [], [ServedShape(label="4x256", shapes=shapes, weight=1)], {}, {})
    serving = replace(serving, profiles={0: general, 1: exact}, profile_of_shape={"4x256": 1})
    (note,) = profile_notes(serving, batches=True)
    assert "Triton will run it on profile 0" in note and "--profile 1" in note


def test_a_shape_tensor_is_marked_and_gets_no_graph_or_zeros(tmp_path, monkeypatch):
    scripted_gpu.ScriptedGpu.install(monkeypatch)
    np.savez(tmp_path / "in.npz", x=np.ones((4, 6), np.float32), shape=np.array([3, 8]))
    given = {"backend": "tensorrt", "inputs": tmp_path / "in.npz", "check_against": "nothing"}
    study = tuned(models.reshaper(tmp_path / "m.onnx"), tmp_path / "s", **given)
    export(edited(study / "best", tmp_path / "copy", as_graphs), out=tmp_path)
    config = read_config(tmp_path / "m")
    assert [tensor.is_shape_tensor for tensor in config.input] == [False, True]
    assert not config.model_warmup and not config.optimization.cuda.graphs


def test_a_released_result_exports(tmp_path):
    exported = export(ROOT / "tests/fixtures/format-1/model/best", out=tmp_path)
    assert signature(read_config(tmp_path / "model")) == session_signature(exported.file)


@pytest.mark.parametrize("best", sorted(ROOT.glob("tests/fixtures/*/model/best")), ids=lambda best: best.parts[-3])
def test_a_stored_results_paths_stay_out_of_the_repository(best, tmp_path):
    version = export(best, out=tmp_path).file.parent
    assert not [name for name, content in contents(tmp_path).items() if content and b"/srv/example" in content]
    assert read_record(version).workload.inputs[0].sha256 == read_record(best).workload.inputs[0].sha256


def test_the_paths_and_names_of_samples_stay_out_of_the_repository(model, tmp_path):
    (tmp_path / "ward 7").mkdir()
    np.savez(tmp_path / "ward 7/jane doe.npz", x=np.ones((4, 32), np.float32))
    (tmp_path / "ward 7/john doe.txt").touch()
    np.save(tmp_path / "joan doe.npy", np.full((4, 32), 2, np.float32))
    study = tuned(model, tmp_path / "s", inputs=[tmp_path / "ward 7", f"x:{tmp_path}/joan doe.npy"])
    record = export(study, out=tmp_path / "repo").file.with_name("record.json").read_text()
    assert not [word for word in (str(tmp_path), "ward 7", " doe") if word in record]


def with_tensor(side, old, new, **changes):
    def edit(record):
        tensors = record["workload"]["model"][side]
        tensors[new] = tensors.pop(old) | changes

    return edit


@pytest.mark.parametrize("name", [None, "model"])
@pytest.mark.parametrize(
    ("edit", "difference"),
    [
        (with_tensor("inputs", "x", "tokens"), "input 'tokens' is float32 2x8 there and absent here"),
        (with_tensor("inputs", "x", "x", type="int64"), "input 'x' is int64 2x8 there and float32 2x8 here"),
        (with_tensor("outputs", "y", "y", dims=[2, 5]), "output 'y' is float32 2x5 there"),
        (with_tensor("outputs", "y", "y", dims=["n"]), "output 'y' is float32 n there"),
    ],
)
def test_a_model_with_other_tensors_does_not_become_the_served_version(tmp_path, edit, difference, name):
    best = ROOT / "tests/fixtures/format-1/model/best"
    edited(export(best, out=tmp_path).file.parent, tmp_path / "model/10", edit)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{difference}.*another --name"):
        export(best, out=tmp_path, name=name)
    assert contents(tmp_path) == before


def test_a_size_may_become_dynamic_and_a_version_without_a_record_needs_a_name(tmp_path):
    best = ROOT / "tests/fixtures/format-1/model/best"
    edited(best, tmp_path / "model/1", with_tensor("inputs", "x", "x", dims=["batch", 8]))
    export(best, out=tmp_path).file.with_name("record.json").unlink()
    with pytest.raises(InputError, match="give --name model"):
        export(best, out=tmp_path)
    assert export(best, out=tmp_path, name="model").version == 3


def test_each_export_adds_a_version_and_keeps_an_edited_config(study, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        assert sorted(threads.map(lambda _: export(study, out=tmp_path, name="m").version, range(3))) == [1, 2, 3]
    assert names(tmp_path / "m") == ["1", "2", "3", "config.pbtxt"]
    (tmp_path / "m/3").rename(tmp_path / "m/10")
    (tmp_path / "m/config.pbtxt").write_text("mine")
    before = contents(tmp_path / "m/10")
    exported = export(study, out=tmp_path, name="m", dynamic_batching=True)
    assert (exported.version, contents(tmp_path / "m/10"), names(tmp_path)) == (11, before, ["m"])
    assert (tmp_path / "m/config.pbtxt.before-11").read_text() == "mine"
    assert read_config(tmp_path / "m").HasField("dynamic_batching")


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("step", [(repository, "sha256"), (shutil, "move"), (Path, "rename")], ids=lambda s: s[1])
def test_an_interrupted_export_changes_nothing(study, tmp_path, monkeypatch, step, is_first):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    if not is_first:
        export(study, out=tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(*step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(study, out=tmp_path, dynamic_batching=True)
    assert contents(tmp_path) == before


def test_a_kill_during_the_copy_leaves_no_folder_and_the_next_export_tidies_up(study, tmp_path, monkeypatch):
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(repository, "_clear", lambda folder: None)
        killed.setattr(repository, "sha256", lambda file: 1 / 0)
        export(study, out=tmp_path)
    assert [entry.is_dir() for entry in tmp_path.iterdir()] == [False]
    assert (export(study, out=tmp_path).version, names(tmp_path)) == (1, ["my_encoder"])


def test_what_cannot_be_exported_is_refused_before_anything_is_written(study, tmp_path):
    stopped = shutil.copytree(study, tmp_path / "stopped", ignore=shutil.ignore_patterns("best"))
    changed = shutil.copytree(study / "best", tmp_path / "changed")
    (changed / "model.onnx").write_bytes(b"other")
    for source, given, message in [
        (stopped, {}, "no delivered result yet"),
        (tmp_path / "nowhere", {}, "There is no study"),
        (ROOT / "tests/fixtures/format-1/command", {}, "did not tune a model"),
        (changed, {}, "not the file that was checked and timed"),
        (study, {"name": "../up"}, "cannot name a model"),
        (study, {"to": "torchserve"}, "cannot export to"),
        (study, {"profile": 0}, "for a TensorRT engine"),
        (study, {"model": changed / "model.onnx"}, "for a TensorRT engine"),
        (study, {"out": ""}, "--out"),
        (study, {"out": changed / "model.onnx"}, "is a file"),
        (study, {"out": study / "best/repo"}, "the next delivery replaces"),
    ]:
        with pytest.raises(optroute.InputError, match=message):
            export(source, **{"out": tmp_path / "repo", **given})
    assert not (tmp_path / "repo").exists()
