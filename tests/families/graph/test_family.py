"""The knobs of the graph in a study. TensorRT-RTX really builds each form."""

import json

import numpy as np
import onnx
import pytest

import optroute
from optroute.families.graph import attention, finding
from tests.support import precision
from tests.support.attention import assert_equal_outputs, exported, layer, random_inputs, session
from tests.support.in_process import QUICK, without_workers
from tests.support.versions import only_rtx, pretend
from tests.support.workloads import backend_for

ATTENTION, TOKENS = "graph:attention", "graph:tokens"


def graph_knobs(backend):
    return {knob.name: list(knob.values) for knob in backend.describe().space if knob.name.startswith("graph:")}


def operators(file):
    return {node.op_type for node in onnx.load(file).graph.node}


def samples_for(model, count=4):
    rng, folder = np.random.default_rng(0), model.with_name("samples")
    folder.mkdir()
    for index in range(count):
        np.savez(folder / f"{index}.npz", **random_inputs(session(model), rng))
    return folder


@pytest.mark.parametrize(
    ("backend", "name", "forms"),
    [
        ("onnxruntime", "bert-script-fixed", ["multi-head", "plain", "opset23"]),
        ("onnxruntime", "bert-eager-script-fixed", ["multi-head", "opset23"]),
        ("8.6", "bert-script-fixed", ["plain"]),
        ("8.6", "bert-eager-script-fixed", []),
        ("11.1", "bert-script-fixed", ["plain", "opset23"]),
        ("11.1 fp32", "bert-script-fixed", ["plain"]),
    ],
)
def test_a_form_is_offered_where_it_changes_the_graph_and_the_backend_takes_it(
    backend, name, forms, tmp_path, monkeypatch
):
    given = {}
    if backend != "onnxruntime":
        version, *fp32 = backend.split()
        pretend(version, monkeypatch)
        backend, given = "tensorrt", {"route_variable": False, "precision": fp32 or "fp16"}
    made = backend_for(backend, exported(name, tmp_path), tmp_path, **given)
    assert graph_knobs(made) == ({ATTENTION: ["original", *forms]} if forms else {})
    assert [route[ATTENTION] for route in made.describe().first] == forms


def test_the_first_wave_on_tensorrt_has_a_second_profile_with_and_without_the_plain_form(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    given = {"shapes": "x:2x4x8,mask:2x4", "max_shapes": "x:4x8x8,mask:4x8", "profiles": 2, "route_variable": False}
    described = backend_for("tensorrt", layer(tmp_path / "m.onnx"), tmp_path, **given).describe()
    form, profile = described.first
    assert (form, described.guesses) == ({ATTENTION: "plain"}, (form | profile,))


@pytest.mark.parametrize("mask", ["padding", "finite", "causal"])
def test_tensorrt_builds_each_form_in_fp16_and_delivers_its_model(mask, tmp_path):
    only_rtx()
    model = layer(tmp_path / "model.onnx", mask=mask, sizes=(2, 64), width=128)
    backend = backend_for("tensorrt", model, tmp_path, precision="fp16", route_variable=False)
    for form in ("plain", "opset23"):
        (folder := tmp_path / form).mkdir()
        built = backend.build({ATTENTION: form}, folder / "model.engine")
        delivered = folder / backend.deliver({ATTENTION: form}, built.details, folder)["graph"]["model"]
        assert ("Attention" in operators(delivered)) == (form == "opset23")
        assert_equal_outputs(model, delivered)


def test_a_precision_plan_applies_on_top_of_a_form(tmp_path, monkeypatch):
    double, model = pretend("11.1", monkeypatch), exported("bert-script-fixed", tmp_path)
    given = {"inputs": samples_for(model), "mixed_precision": "fp16", "threshold": 0.3, "route_variable": False}
    backend, _, route = precision.analysed("tensorrt", model, tmp_path, **given)
    route[ATTENTION] = "plain"
    deploy = backend.deliver(route, backend.build(route, tmp_path / "model.engine").details, tmp_path)
    network = double.builds[-1].network
    layers = list(map(network.get_layer, range(network.num_layers)))
    kinds = ("MATRIX_MULTIPLY", "SOFTMAX")
    assert {each.get_output(0).dtype.name for each in layers if each.type.name in kinds} == {"HALF"}
    assert "IsNaN" not in operators(tmp_path / deploy["precision"]["model"])


def test_int8_on_onnx_runtime_applies_on_top_of_each_form(tmp_path):
    model = exported("vit-script-fixed", tmp_path)
    given = {"inputs": samples_for(model), "mixed_precision": "int8", "threshold": 0.5}
    backend, family, route = precision.analysed("onnxruntime", model, tmp_path, **given)
    sample, results = dict(np.load(tmp_path / "samples" / "0.npz")), []
    assert family.lowered_nodes(family.plan_of(route))
    for changes in ({}, *backend.describe().first):
        with backend.rewritten({**route, **changes}, tmp_path) as rewritten:
            assert "MatMulInteger" in operators(rewritten.path)
            results.append(session(rewritten.path).run(None, sample)[0])
    assert len(results) == 8
    np.testing.assert_allclose(results, results[:1] * 8, atol=0.05 * np.abs(results[0]).max())


def test_the_last_layer_keeps_its_zeros_where_it_computes_one_token(tmp_path):
    model = layer(
        tmp_path / "model.onnx", sizes=(3, 5), more="z = Gather<axis = 1>(y, start)", outputs=", float[3, 8] z"
    )
    proto = onnx.load(model)
    del proto.graph.output[0]
    onnx.save(proto, model)
    with backend_for("onnxruntime", model, tmp_path).rewritten(
        {ATTENTION: "plain", TOKENS: "needed"}, tmp_path
    ) as both:
        assert "Slice" in operators(both.path)
        assert_equal_outputs(model, both.path)


def test_a_study_delivers_the_rewritten_model_and_says_what_changed(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    model = exported("gpt2-script-fixed", tmp_path)
    best = optroute.tune(model, tmp_path / "study", **QUICK, pin={ATTENTION: "multi-head"}).folder / "best"
    graph = json.loads((best / "record.json").read_bytes())["deploy"]["graph"]
    assert graph["changes"] == (
        "In 2 layers of attention, ONNX Runtime's MultiHeadAttention does the work, one scale follows the product of "
        "queries and keys, and a guard against NaN that no input needs is gone."
    )
    assert "MultiHeadAttention" in operators(best / graph["model"])
    assert_equal_outputs(model, best / graph["model"])


def test_a_rewrite_that_fails_costs_only_its_own_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_heads", lambda *_: 3)  # The model has two, so the first form is wrong.
    result = optroute.tune(exported("gpt2-script-fixed", tmp_path), tmp_path / "study", **{**QUICK, "trials": 2})
    outcomes = [(trial.route[ATTENTION], trial.failure) for trial in result.trials]
    assert (outcomes, result.verdict) == ([("original", None), ("multi-head", "build")], "no-gain")


def test_a_graph_that_cannot_be_analysed_is_tuned_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "folded", lambda _: 1 / 0)
    backend = backend_for("onnxruntime", exported("gpt2-script-fixed", tmp_path), tmp_path)
    assert graph_knobs(backend) == {}
    assert "cannot be analysed, so it is left as it is" in " ".join(backend.describe().notes)


@pytest.mark.parametrize("has_attention", [True, False])
def test_excluding_the_family_turns_it_off_for_any_model(has_attention, model, tmp_path, monkeypatch):
    without_workers(monkeypatch)
    model = exported("gpt2-script-fixed", tmp_path) if has_attention else model
    result = optroute.tune(model, tmp_path / "study", **QUICK, exclude=["graph:*"])
    assert not [name for name in result.best.route if name.startswith("graph:")]
