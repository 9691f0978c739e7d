"""Guards and fills that FP16 cannot hold. ONNX's reference implementation computes in FP16 for real."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.extremes import rounded
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.types import Calibration
from optroute.onnx_graph.editing import Graph
from tests.support.models import write_model

LOWEST = "-3.4028234e38"
GUARDS = {
    "stored": (17, "guard = Constant<value = float {1e-12}>() safe = Add(size, guard)"),
    "plain number": (17, "guard = Constant<value_float = 1e-12>() safe = Max(size, guard)"),
    "attribute": (9, "safe = Clip<min = 1e-12>(size)"),
    "filled": (17, "s = Shape(x) guard = ConstantOfShape<value = float[1] {1e-12}>(s) safe = Add(size, guard)"),
}
FILLS = {
    "stored": "masked = Add(x, lowest)",
    "filled": f"s = Shape(x) f = ConstantOfShape<value = float[1] {{{LOWEST}}}>(s) masked = Add(x, f)",
    "moved": "s = Shape(x) e = Expand(lowest, s) f = Trilu(e) masked = Add(x, f)",
    "chosen": "s = Shape(x) f = Expand(lowest, s) every = Equal(x, x) masked = Where(every, f, x)",
}


def in_fp16(path, x, nodes=None):
    """What the casts give, which the simulation must give too. Without `nodes`, the whole model is FP16."""
    graph, saved = Graph.load(path), path.with_name("half.onnx")
    plan = dict.fromkeys(nodes or (name for name in graph.data if graph.floats([name])), "fp16")
    (forms.strongly_typed(graph, plan, Calibration()) if nodes else forms.whole(graph, "fp16")).save(saved)
    (y,) = ReferenceEvaluator(str(saved)).run(None, {"x": x})
    simulated = Session(forms.simulated(graph.at_opset(13), plan, Calibration())).run({"x": x})["y"]
    np.testing.assert_allclose(simulated, y, atol=1e-3)
    return y


@pytest.mark.parametrize(("opset", "guard"), GUARDS.values(), ids=GUARDS)
def test_a_guard_stays_above_zero(opset, guard, tmp_path):
    graph = f"g (float[3] x) => (float[3] y) {{ size = Abs(x) {guard} y = Div(x, safe) }}"
    model = write_model(tmp_path / "m.onnx", graph, opset=opset)
    assert in_fp16(model, np.array([0, 0.01, -2], np.float32)).tolist() == [0, 1, -1]


@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_a_row_that_is_wholly_masked_stays_finite_under_low_scores(fill, tmp_path):
    graph = f"g (float[1, 4] x) => (float[1, 4] y) <float lowest = {{{LOWEST}}}> {{ {fill} y = Softmax(masked) }}"
    assert in_fp16(write_model(tmp_path / "m.onnx", graph), np.full((1, 4), -90, np.float32)).tolist() == [[0.25] * 4]


def test_a_fill_stays_finite_on_its_way_from_an_fp32_part(tmp_path):
    graph = """g (float[1, 4] x) => (float[1, 4] y) <float fill = {-1e9}> {
        mask = Mul(x, fill)
        masked = Add(x, mask)
        y = Softmax(masked)
    }"""
    model = write_model(tmp_path / "m.onnx", graph)
    assert in_fp16(model, np.ones((1, 4), np.float32), ["masked", "y"]).tolist() == [[0.25] * 4]
    assert in_fp16(model, np.array([[0, 1, 1, 0]], np.float32), ["masked", "y"]).tolist() == [[0.5, 0, 0, 0.5]]


def test_a_fill_is_still_found_by_its_value(tmp_path):
    graph = f"""g (float[2] x) => (float[2] y) <float lowest = {{{LOWEST}}}> {{
        mask = Mul(x, lowest)
        hidden = Equal(mask, lowest)
        y = Cast<to = 1>(hidden)
    }}"""
    assert in_fp16(write_model(tmp_path / "m.onnx", graph), np.array([0, 1], np.float32)).tolist() == [0, 1]


def test_an_infinity_stays_below_a_fill_on_its_way_from_an_fp32_part(tmp_path):
    graph = """g (float[1, 3] x) => (float[1, 3] y) <float fill = {-1e9}> {
        padding = Mul(x, fill)
        mask = Add(padding, future)
        y = Softmax(mask)
    }"""
    model = write_model(tmp_path / "m.onnx", graph, future=np.float32([0, 0, -np.inf]))
    assert in_fp16(model, np.float32([[1, 1, 0]]), ["y"]).tolist() == [[0.5, 0.5, 0]]


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_guard_does_not_hide_an_overflow(tmp_path):
    graph = "g (float[3] x) => (float[3] y) <float guard = {1e-12}> { safe = Max(x, guard) y = Sqrt(safe) }"
    model = write_model(tmp_path / "m.onnx", graph)
    assert in_fp16(model, np.float32([0, 62500, 1e6]), ["y"]).tolist() == [2**-12, 250, np.inf]


@pytest.mark.parametrize("stored", ["{ k = Constant<value = float[2] {-1e9, 0}>() }", "<float[2] k = {-1e9, 0}> {}"])
def test_a_fill_that_a_branch_gives_stays_finite(stored, tmp_path):
    graph = f"""g (float[2] x) => (float[2] y) <bool on = {{1}}> {{
        fills = If(on) <then_branch = a () => (float[2] k) {stored}, else_branch = b () => (float[2] k) {{k = Neg(x)}}>
        y = Mul(fills, x)
    }}"""
    assert in_fp16(write_model(tmp_path / "m.onnx", graph), np.float32([0, 2]), ["y"]).tolist() == [0, 0]


def test_a_bound_that_is_no_fill_is_compared_exactly(tmp_path):
    graph = """g (float[2] x) => (float[2] y) <float bound = {1e5}> {
        size = Abs(x)
        within = Less(size, bound)
        y = Cast<to = 1>(within)
    }"""
    assert in_fp16(write_model(tmp_path / "m.onnx", graph), np.float32([1, 60000])).tolist() == [1, 1]


def test_the_fill_of_an_fp16_model_comes_back_finite_from_bf16(tmp_path):
    graph = "g (float16[2] x) => (float16[2] mask, bool[2] hidden) { mask = Mul(x, fill) hidden = Equal(mask, fill) }"
    model = write_model(tmp_path / "m.onnx", graph, fill=np.array(-65504, np.float16))
    forms.whole(Graph.load(model), "bf16").save(saved := tmp_path / "half.onnx")
    mask, hidden = ReferenceEvaluator(str(saved)).run(None, {"x": np.float16([0, 1])})
    assert (mask.tolist(), hidden.tolist()) == ([0, -57344], [False, True])


def test_only_what_would_be_lost_is_rounded_differently():
    values = np.array([0, 0.1, 65504, -1e-12, 1e9, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(rounded(values, "fp16"), np.float16([0, 0.1, 65504, -6e-8, 57316, -np.inf, np.nan]))
    assert -3e38 < float(rounded(np.array(LOWEST, np.float32), "bf16")) < -2.9e38
