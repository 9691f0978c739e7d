"""One half precision for a whole model reaches all of it, in a form that TensorRT-RTX builds."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.network import Network
from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.types import Calibration
from optroute.families.precision import Precision
from optroute.onnx_graph.editing import Graph
from optroute.workload.model.read import read_model
from tests.support import models
from tests.support.versions import only_rtx

NAMES = {"fp16": "HALF", "bf16": "BF16"}
X = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)


def whole(path, half):
    only_rtx()
    return Precision((half,)).rewrite(read_model(path), {}, path.parent).path


def built_types(path, *kinds):
    """What the layers of those kinds give, in a network that has been built."""
    network = Network(path)
    config = library.builder().create_builder_config()
    assert library.builder().build_serialized_network(network.definition, config), library.take_errors()
    layers = map(network.definition.get_layer, range(network.definition.num_layers))
    return [layer.get_output(0).dtype.name for layer in layers if layer.type.name in kinds]


def error(path, original, **inputs):
    onnx.checker.check_model(path, full_check=True)
    actual, expected = (ReferenceEvaluator(str(file)).run(None, inputs)[0] for file in (path, original))
    assert actual.dtype == expected.dtype
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


@pytest.mark.parametrize("half", NAMES)
def test_branches_and_loops_are_converted(half, tmp_path):
    """Both branches use the same names for other values, and one has its nodes out of order."""
    graph = """g (float[4, 32] x, bool flip) => (float[4, 32] y) <int64 turns = {3}, bool go = {1}> {
        chosen = If(flip) <
            then_branch = one () => (float[4, 32] a) <float gain = {2.0}> { p = MatMul(x, w) a = Mul(p, gain) },
            else_branch = two () => (float[4, 32] b) {
                b = Mul(p, gain)
                p = MatMul(x, w)
                gain = Constant<value = float {-1.0}>()
            }
        >
        y = Loop(turns, go, chosen) <
            body = turn (int64 count, bool on, float[4, 32] state) => (bool still, float[4, 32] next) {
                still = Identity(on)
                q = MatMul(state, w)
                next = Tanh(q)
            }
        >
    }"""
    model = models.write_model(tmp_path / "m.onnx", graph, w=(32, 32))
    converted = whole(model, half)
    assert built_types(converted, "MATRIX_MULTIPLY", "ACTIVATION") == [NAMES[half]] * 4
    assert [tensor.dims for tensor in onnx.load(converted).graph.initializer].count([32, 32]) == 1
    Graph.load(model).save(in_order := tmp_path / "sorted.onnx")
    for flip in (True, False):
        assert 1e-5 < error(converted, in_order, x=X, flip=np.array(flip)) < 0.02


def test_a_loops_own_count_keeps_its_digits_and_a_sum_of_inputs_is_converted(tmp_path):
    """BF16 cannot count past 256."""
    graph = """g (float x) => (float count, float sum) <int64 turns = {2}, bool go = {1}, float start = {256}> {
        count, sum = Loop(turns, go, start, start) <
            body = turn (int64 i, bool on, float n, float s) => (bool still, float next, float more) <float one = {1}> {
                still = Identity(on)
                next = Add(n, one)
                grown = Add(s, one)
                more = Add(grown, x)
            }
        >
    }"""
    forms.whole(Graph.load(models.write_model(tmp_path / "m.onnx", graph)), "bf16").save(saved := tmp_path / "b.onnx")
    assert ReferenceEvaluator(str(saved)).run(None, {"x": np.array(4, np.float32)}) == [258, 264]


@pytest.mark.parametrize(("opset", "nodes"), [(10, "y = Resize(a, scales)"), (13, "y = CumSum(a, axis)")])
def test_fp16_goes_only_where_the_models_own_opset_allows_it(opset, nodes, tmp_path):
    graph = f"""g (float[1, 2] x) => (float[1, n] y) <float[2] scales = {{1, 2}}, int64 axis = {{1}}> {{
        a = Abs(x) {nodes}
    }}"""
    model = models.write_model(tmp_path / "m.onnx", graph, opset=opset)
    forms.whole(Graph.load(model), "fp16").save(saved := tmp_path / "half.onnx")
    onnx.checker.check_model(saved, full_check=True)
    (y,) = Session(Graph.load(saved)).run({"x": np.float32([[1, -2]])}).values()
    assert y.tolist() == [{10: [1, 1, 2, 2], 13: [1, 3]}[opset]]


def test_what_follows_an_operator_that_only_tensorrt_knows_is_converted(tmp_path):
    """As with a plugin, ONNX can neither infer its type nor raise the opset."""
    graph = """g (float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) {
        a = ScaledTanh<alpha = 1.0, beta = 2.0>(x)
        b = Conv<kernel_shape = [1, 1]>(a, w)
        y = Conv<kernel_shape = [1, 1]>(b, w)
    }"""
    model = models.write_model(tmp_path / "m.onnx", graph, w=(8, 8, 1, 1))
    assert built_types(whole(model, "bf16"), "ACTIVATION", "CONVOLUTION") == ["FLOAT", "BF16", "BF16"]


@pytest.mark.parametrize("half", NAMES)
def test_a_models_own_qdq_takes_the_half_precision_with_no_cast_before_its_layer(half, tmp_path):
    graph = """g (float[4, 32] x) => (float[4, 32] y) <float step = {0.03125}, int8 zero = {0}> {
        xq = QuantizeLinear(x, step, zero)
        xd = DequantizeLinear(xq, step, zero)
        wq = QuantizeLinear(w, step, zero)
        wd = DequantizeLinear(wq, step, zero)
        turned = Transpose(wd)
        y = MatMul(xd, turned)
    }"""
    converted = whole(model := models.write_model(tmp_path / "m.onnx", graph, opset=19, w=(32, 32)), half)
    assert built_types(converted, "DEQUANTIZE", "MATRIX_MULTIPLY") == [NAMES[half]] * 3
    assert [node.op_type for node in onnx.load(converted).graph.node].count("Cast") == 2
    assert error(converted, model, x=X) < 0.02


def test_tensorrts_own_qdq_does_too(tmp_path):
    graph = """g (float[4, 32] x) => (float[4, 32] y) <float step = {0.1}> {
        xq = TRT_FP8QuantizeLinear(x, step)
        xd = TRT_FP8DequantizeLinear(xq, step)
        y = MatMul(xd, w)
    }"""
    converted = whole(models.write_model(tmp_path / "m.onnx", graph, w=(32, 32)), "fp16")
    assert built_types(converted, "DEQUANTIZE", "MATRIX_MULTIPLY") == ["HALF"] * 2


def test_one_half_precision_becomes_the_other(tmp_path):
    converted = whole(model := models.half(tmp_path / "m.onnx"), "bf16")
    assert built_types(converted, "MATRIX_MULTIPLY") == ["BF16"] * 2
    assert 5e-4 < error(converted, model, x=X.astype(np.float16)) < 0.02
    assert built_types(whole(models.bfloat16(model), "fp16"), "ELEMENTWISE") == ["HALF"]


@pytest.mark.parametrize("half", NAMES)
def test_operators_that_tensorrt_lacks_in_a_half_precision_stay_as_they_are(half, tmp_path):
    graph = """g (float[1, 4, 4, 4] x) => (float[1, 1, 1, 2] y, float[1, 1, 1, 2] z)
    <int64[3] row = {1, 1, 4}, int32[1] lengths = {1}> {
        a = Conv<kernel_shape = [1, 1]>(x, w)
        b = ConvTranspose<kernel_shape = [1, 1]>(a, w)
        c = Celu(b)
        d = HardSwish(c)
        e = Mish(d)
        f = MeanVarianceNormalization(e)
        g = LpNormalization<axis = 1>(f)
        h = LpPool<kernel_shape = [2, 2]>(g)
        i = GlobalLpPool(h)
        j = Reshape(i, row)
        y = GRU<hidden_size = 2>(j, gates, again)
        z = GRU<hidden_size = 2>(j, gates, again, "", lengths)
    }"""
    model = models.write_model(tmp_path / "m.onnx", graph, opset=18, w=(4, 4, 1, 1), gates=(1, 6, 4), again=(1, 6, 2))
    expected = {"fp16": ["HALF", "HALF"], "bf16": ["BF16", "FLOAT"]}[half]
    assert built_types(whole(model, half), "CONVOLUTION", "DECONVOLUTION") == expected


def test_a_scan_and_a_cache_are_built_with_no_cast_on_what_they_read(tmp_path):
    graph = """g (float[8] start, float[3, 8] x, float[1, 1, 4, 8] cache, float[1, 1, 1, 8] new)
    => (float[8] y, float[1, 1, 4, 8] longer) <int64[1] at = {0}> {
        sum = Scan(start, x) <num_scan_inputs = 1, body = b (float[8] s, float[8] n) => (float[8] t) { t = Add(s, n) }>
        y = Tanh(sum)
        longer = TensorScatter(cache, new, at)
    }"""
    assert built_types(whole(models.write_model(tmp_path / "m.onnx", graph, opset=24), "fp16"), "ACTIVATION") == [
        "HALF"
    ]


def test_qdq_stays_in_fp32_with_a_layer_that_lacks_bf16(tmp_path):
    only_rtx()
    graph = "g (float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) { a = Relu(x) y = ConvTranspose(a, w) }"
    graph = Graph.load(models.write_model(tmp_path / "m.onnx", graph, w=(4, 4, 1, 1)))
    forms.strongly_typed(graph, {"a": "bf16", "y": "int8"}, Calibration({"a": (0, 1)})).save(tmp_path / "q.onnx")
    assert built_types(tmp_path / "q.onnx", "ACTIVATION", "DEQUANTIZE") == ["BF16", "FLOAT", "FLOAT"]


def test_a_norm_by_groups_keeps_its_meaning_at_a_later_opset(tmp_path):
    graph = "g (float[4, 32, 1] x) => (float[4, 32, 1] y) { y = GroupNormalization<num_groups = 4>(x, scale, bias) }"
    scale, bias = np.float32([1, 2, 3, 4]), np.float32([0, 1, 0, -1])
    converted = whole(models.write_model(tmp_path / "m.onnx", graph, opset=18, scale=scale, bias=bias), "bf16")
    assert built_types(converted, "NORMALIZATION") == ["BF16"]
    groups = X.reshape(4, 4, 8)
    normed = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)
    (y,) = ReferenceEvaluator(str(converted)).run(None, {"x": X[..., None]})
    np.testing.assert_allclose(y.reshape(4, 4, 8), normed * scale[:, None] + bias[:, None], atol=0.1)
