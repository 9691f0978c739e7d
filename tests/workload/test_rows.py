"""Whether a model may be batched, on models that ONNX Runtime really runs."""

from functools import partial

import numpy as np
import onnxruntime
import pytest

from optroute.workload import ort_session
from optroute.workload.assemble import Sources, assemble
from optroute.workload.rows import obstacle_to_batching
from tests.support import models

CONSTANTS = "<int64[1] first = {0}, int64 axis = {0}, float faint = {0.01}, float limit = {5}>"
DEPENDS, NO_ROWS = "changes with the other rows", "does not have one row for each"


def obstacle(model, folder, **sources):
    (folder / "scratch").mkdir(exist_ok=True)
    workload = assemble(Sources(model, **sources), folder / "scratch", lambda: None)
    session = onnxruntime.InferenceSession(model)
    return obstacle_to_batching(workload, partial(ort_session.run, session, [y.name for y in session.get_outputs()]))


def model_of(body, folder, batch="n"):
    graph = f"g (float[{batch}, 8] x) => (float[{batch}, m] y) {CONSTANTS} {{ {body} }}"
    return models.write_model(folder / "m.onnx", graph, w=(8, 8), places=(4, 8))


@pytest.mark.parametrize("batch", ["n", 4])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("p = MatMul(x, w)  y = Softmax(p)", None),
        ("y = Softmax<axis = 0>(x)", DEPENDS),
        ("y = CumSum(x, axis)", DEPENDS),
        ("top = ReduceMax(x)  y = Div(x, top)", DEPENDS),
        ("mean = ReduceMean<axes = [0]>(x)  little = Mul(mean, faint)  y = Sub(x, little)", DEPENDS),
        ("n = Shape<end = 1>(x)  own = Slice(places, first, n)  y = Add(x, own)", DEPENDS),
        ("t = Transpose(x)  y = MatMul(x, t)", DEPENDS),
        ("y = Concat<axis = 0>(x, x)", NO_ROWS),
        ("y = ReduceSum(x, first)", NO_ROWS),
    ],
)
def test_only_independent_rows_may_be_batched(body, reason, batch, tmp_path):
    found = obstacle(model_of(body, tmp_path, batch), tmp_path, shapes=["4x8"])
    assert reason in found if reason else found is None


def test_axes_need_no_names_and_one_tuned_row_is_enough(tmp_path):
    model = models.write_model(tmp_path / "m.onnx", "g (float[?, 8] x) => (float[?, 8] y) { y = Neg(x) }")
    np.savez(tmp_path / "one.npz", x=np.ones((1, 8), np.float32))
    assert obstacle(model, tmp_path, inputs=[str(tmp_path / "one.npz")]) is None


def test_what_synthetic_inputs_never_trigger_counts_as_unproven_and_samples_show_it(tmp_path):
    model = model_of("big = Greater(x, limit)  hit = Cast<to = 1>(big)  y = CumSum(hit, axis)", tmp_path)
    assert "Give --inputs on which it varies" in obstacle(model, tmp_path, shapes=["4x8"])
    np.savez(tmp_path / "real.npz", x=np.random.default_rng(0).uniform(0, 10, (6, 8)).astype(np.float32))
    assert DEPENDS in obstacle(model, tmp_path, inputs=[str(tmp_path / "real.npz")])


def rows_of(seed, folder, change=lambda x: x):
    np.savez(folder / "real.npz", x=change(np.random.default_rng(seed).normal(size=(24, 8))).astype(np.float32))
    return {"inputs": [str(folder / "real.npz")], "shapes": ["8x8"]}


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ("p = MatMul(x, w)", None),
        ("mean = ReduceMean<axes = [0]>(x)  c = Sub(x, mean)  p = MatMul(c, w)", DEPENDS),
        ("c = MatMul(x, w)  p = Softmax<axis = 0>(c)", DEPENDS),
    ],
)
def test_a_label_that_agrees_by_chance_neither_passes_a_model_nor_refuses_one(scores, reason, tmp_path):
    graph = f"g (float[n, 8] x) => (int64[n] y) {{ {scores}  y = ArgMax<axis = 1, keepdims = 0>(p) }}"
    model = models.write_model(tmp_path / "m.onnx", graph, w=(8, 2))
    for seed in range(10):
        found = obstacle(model, tmp_path, **rows_of(seed, tmp_path))
        assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("top = ReduceMax(x)  y = Div(x, top)", DEPENDS),
        ("five = Constant<value_ints = [5]>()  y = Slice(x, first, five)", NO_ROWS),
        ("top = ReduceMax<axes = [1], keepdims = 0>(x)  ok = Less(top, limit)  y = Compress<axis = 0>(x, ok)", "size"),
        ("b = Greater(x, faint)  p = NonZero(b)  i = Transpose(p)  v = GatherND(x, i)  y = ScatterND(x, i, v)", None),
    ],
)
def test_what_small_batches_of_like_samples_hide_is_found(body, reason, tmp_path):
    found = obstacle(model_of(body, tmp_path), tmp_path, **rows_of(0, tmp_path, lambda x: x / x.max(1, keepdims=True)))
    assert reason in found if reason else found is None


def test_a_model_need_not_take_values_beyond_its_samples(tmp_path):
    body = """at = Cast<to = 7>(x)  far = Constant<value_int = 100>()
        near = Sub(at, far)  y = GatherElements<axis = 1>(x, near)"""
    assert obstacle(model_of(body, tmp_path), tmp_path, **rows_of(0, tmp_path, lambda x: 100 + x)) is None


@pytest.mark.parametrize(("other", "shape"), [("float[m, 1]", "x:4x8,z:1x1"), ("float", "x:4x8")])
def test_inputs_must_share_their_first_axis(other, shape, tmp_path):
    graph = f"g (float[n, 8] x, {other} z) => (float[n, 8] y) {{ y = Add(x, z) }}"
    assert "do not share" in obstacle(models.write_model(tmp_path / "m.onnx", graph), tmp_path, shapes=[shape])
