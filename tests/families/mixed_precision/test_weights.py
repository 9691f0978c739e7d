"""Weights that a graph computes or shares."""

import numpy as np
import pytest

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.offer import offered_parts
from optroute.families.mixed_precision.on_onnxruntime import MixedOnOnnxRuntime
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.types import Calibration
from optroute.onnx_graph import ordering
from optroute.onnx_graph.editing import Graph
from tests.support.models import write_model

X = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
COMPUTED = {
    "split": ("w, rest = Split<axis = 1>(stored)", (32, 64)),
    "reshaped": ("sizes = Constant<value = int64[2] {32, 32}>() w = Reshape(stored, sizes)", (1024,)),
    "normed": ("length = ReduceL2<axes = [0]>(stored) w = Div(stored, length)", (32, 32)),
}


def one_layer(path, nodes, stored):
    graph = f"g (float[4, 32] x) => (float[4, 32] y) {{ {nodes} y = MatMul(x, w) }}"
    return Graph.load(write_model(path, graph, stored=stored))


def offered(graph, *values):
    return offered_parts(graph, ["fp32", *values], MixedOnOnnxRuntime.scalings, {})


@pytest.mark.parametrize(("nodes", "shape"), COMPUTED.values(), ids=COMPUTED)
def test_computed_weights_become_int8(nodes, shape, tmp_path):
    graph = one_layer(tmp_path / "m.onnx", nodes, shape)
    assert [(part.kind, part.choices[1]) for part in offered(graph, "int8")] == [("linear", "int8")]
    integer = forms.integer(graph, {"y": "int8"}, Calibration())
    assert [array.dtype for array in integer.weights.values()] == [np.int8]
    actual, expected = (Session(each).run({"x": X})["y"] for each in (integer, graph))
    assert 1e-3 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.03


@pytest.mark.parametrize(
    "nodes",
    [
        "f = Cast<to = 1>(stored) w = RandomNormalLike(f)",
        "step = Constant<value = float {0.1}>() d = DequantizeLinear(stored, step) w = Transpose(d)",
    ],
)
def test_weights_that_are_random_or_quantised_already_do_not(nodes, tmp_path):
    assert not offered(one_layer(tmp_path / "m.onnx", nodes, np.ones((32, 32), np.int8)), "int8")


def test_working_out_a_weight_looks_only_at_the_nodes_that_give_it(tmp_path, monkeypatch):
    """A pass over the whole graph for each weight takes minutes on a deep model."""
    graph = one_layer(tmp_path / "m.onnx", *COMPUTED["normed"])
    seen, reads = set(), ordering.reads
    monkeypatch.setattr(ordering, "reads", lambda node: seen.add(node.op_type) or reads(node))
    np.testing.assert_allclose(np.linalg.norm(graph.computed("w"), axis=0), 1, rtol=1e-5)
    assert seen == {"ReduceL2", "Div"}


def test_the_knobs_of_a_study_without_parts_for_computed_weights_hold_for_the_same_nodes(tmp_path):
    graph = """g (float[4, 32] x) => (float[4, 32] y) {
        negated = Neg(w)
        a = MatMul(x, negated)
        b = Relu(a)
        y = MatMul(b, w)
    }"""
    parts = offered(Graph.load(write_model(tmp_path / "m.onnx", graph, w=(32, 32))), "fp16")
    assert [part.name for part in parts] == ["other.1.linear_32x32.1", "linear_32x32.1"]
    family = MixedOnOnnxRuntime(parts=tuple(parts))
    plan = family.plan_of({"precision:other.1": "fp16", "precision:linear_32x32.1": "bf16"})
    assert family.lowered_nodes(plan) == {"a": "fp16", "b": "fp16", "y": "bf16"}


@pytest.mark.parametrize(
    ("form", "precision"), [(forms.integer, "int8"), (forms.strongly_typed, "int8"), (forms.strongly_typed, "fp16")]
)
def test_shared_weights_are_stored_once_and_others_are_not_taken_for_them(form, precision, tmp_path):
    graph = """g (float[4, 64] x) => (float[4, 64] y) {
        a = MatMul(x, w)
        b = MatMul(a, w)
        again = Identity(w)
        c = MatMul(b, again)
        y = MatMul(c, nearly)
    }"""
    w = np.ones((64, 64), np.float32)
    nearly = w.copy()
    nearly[-1, -1] = -1
    graph = Graph.load(write_model(tmp_path / "m.onnx", graph, w=w, nearly=nearly))
    mixed = form(graph, dict.fromkeys("abcy", precision), Calibration(dict.fromkeys("xabc", (-1, 1))))
    assert [np.sign(array[-1, -1]) for array in mixed.weights.values()] == [1, -1]
