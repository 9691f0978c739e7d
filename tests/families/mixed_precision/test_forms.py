"""Plans written into graphs: they are valid, keep the signature, and compute nearly what the model did."""

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession, SessionOptions

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.offer import left_alone
from optroute.families.mixed_precision.parts import divide
from optroute.families.mixed_precision.types import Calibration
from optroute.onnx_graph.editing import Graph
from optroute.precisions import INT8_SCALINGS
from optroute.workload import tensors
from tests.support import models, precision
from tests.support.workloads import onnxruntime_for

X = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)


def outputs(path, inputs):
    options = SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # Fused, TensorRT's pairs saturate on some CPUs.
    return InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)


def error(graph, original, inputs):
    """Of the saved graph, which must be valid ONNX with the original's inputs and outputs."""
    graph.save(path := original.with_name("mixed.onnx"))
    onnx.checker.check_model(path, full_check=True)
    ours, theirs = (onnx.load(file).graph for file in (path, original))
    assert (ours.input, ours.output) == (theirs.input, theirs.output)
    actual, expected = (np.concatenate(outputs(file, inputs), None, dtype=float) for file in (path, original))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def shared_weights(path):
    """One is used twice, once through a Transpose, and lies in a file of its own. The batch is dynamic."""
    graph = """g (float[n, 32] x) => (float[n, 32] y) {
        a = MatMul(x, w)
        tied = Transpose(w)
        y = MatMul(a, tied)
    }"""
    onnx.save(onnx.load(models.write_model(path, graph, w=(32, 64))), path, save_as_external_data=True, location="w")
    return path


def branch_reads_a_layer(path):
    graph = """g (float[4, 32] x, bool flip) => (float[4, 32] y) {
        a = MatMul(x, w)
        y = If(flip) <
            then_branch = again () => (float[4, 32] b) { b = MatMul(a, w) },
            else_branch = kept () => (float[4, 32] c) { c = Relu(a) }
        >
    }"""
    return models.write_model(path, graph, w=(32, 32))


def old_gemm(path):
    graph = "g (float[4, 32] x) => (float[4, 64] y) { y = Gemm<transB = 1>(x, w, b) }"
    return models.write_model(path, graph, opset=11, w=(64, 32), b=(64,))


def weights_in_fp16(path):
    graph = "g (float[4, 32] x) => (float[4, 64] y) { w = Cast<to = 1>(stored) a = MatMul(x, w) y = Mul(a, gain) }"
    stored = np.random.default_rng(1).normal(size=(32, 64)).astype(np.float16)
    return models.write_model(path, graph, stored=stored, gain=(64,))


@pytest.mark.parametrize("make", [models.perceptron, shared_weights, branch_reads_a_layer, old_gemm, weights_in_fp16])
def test_every_form_computes_nearly_what_the_model_does(make, tmp_path):
    graph, inputs = Graph.load(model := make(tmp_path / "m.onnx")), {"x": X}
    inputs |= {"flip": np.array(True)} if make is branch_reads_a_layer else {}
    layers = [node.output[0] for node in graph.nodes if node.op_type in ("MatMul", "Gemm")]
    calibration = Calibration(dict.fromkeys(["x", *graph.producers], (-4.0, 4.0)))
    assert 1e-5 < error(forms.whole(graph, "fp16"), model, inputs) < 2e-3
    assert 5e-4 < error(forms.simulated(graph, dict.fromkeys(layers, "bf16"), calibration), model, inputs) < 0.01
    assert 1e-3 < error(forms.strongly_typed(graph, {layers[0]: "int8"}, calibration), model, inputs) < 0.05
    for scaling in INT8_SCALINGS:
        assert 1e-3 < error(forms.integer(graph, dict.fromkeys(layers, scaling), calibration), model, inputs) < 0.05
    assert (tmp_path / "mixed.onnx.data").exists() == (make is shared_weights)


def test_a_channel_without_weights_keeps_its_bias_in_int8(tmp_path):
    weights = np.random.default_rng(0).normal(size=(2, 4, 1, 1)).astype(np.float32)
    weights[0] = 0
    graph = "g (float[1, 4, 4, 8] x) => (float[1, 2, 4, 8] y) { y = Conv(x, w, b) }"
    model = models.write_model(tmp_path / "m.onnx", graph, w=weights, b=np.array([3, 0], np.float32))
    calibration = Calibration({"x": (-0.4, 0.4), "y": (-3.0, 3.0)})
    integer = forms.integer(Graph.load(model), {"y": "int8-static"}, calibration)
    assert error(integer, model, {"x": X.reshape(1, 4, 4, 8) / 10}) < 0.01


@pytest.mark.parametrize("scaling", INT8_SCALINGS)
def test_the_largest_sums_fit_the_16_bits_of_a_cpu_without_vnni(scaling, tmp_path):
    graph = "g (float[4, 32] x) => (float[4, 32] y) { y = MatMul(x, w) }"
    model = models.write_model(tmp_path / "m.onnx", graph, w=np.ones((32, 32), np.float32))
    integer = forms.integer(Graph.load(model), {"y": scaling}, Calibration({"x": (0.0, 1.0)}))
    largest = max(int(np.abs(array).max()) for array in integer.weights.values() if array.dtype == np.int8)
    assert 2**14 < 2 * 255 * largest < 2**15
    assert error(integer, model, {"x": np.ones((4, 32), np.float32)}) < 1e-4


def test_odd_names_and_types_are_kept(tmp_path):
    model = models.odd(tmp_path / "m.onnx")
    inputs = tensors.load(onnxruntime_for(model, tmp_path, shapes="serving/x:0:3x16").workload.cases[0].inputs)
    assert error(forms.whole(Graph.load(model), "fp16"), model, inputs) < 2e-3


@pytest.mark.parametrize(
    ("make", "note"),
    [(models.half, "already in FP16"), (models.quantised, "own quantisation"), (models.branches, "branches or loops")],
)
def test_what_has_no_parts_gets_a_note(make, note, tmp_path):
    graph = Graph.load(make(tmp_path / "m.onnx"))
    assert not divide(graph)
    assert note in " ".join(left_alone(graph))


def test_the_simulation_overflows_where_fp16_does(tmp_path):
    graph = Graph.load(precision.overflowing(tmp_path / "m.onnx"))
    forms.simulated(graph, dict.fromkeys(graph.producers, "fp16"), Calibration()).save(tmp_path / "half.onnx")
    assert np.isnan(outputs(tmp_path / "half.onnx", {"x": np.ones((2, 64, 64), np.float32)})).all()


def test_onnx_runtime_fuses_the_integer_forms(tmp_path):
    """Otherwise they would be slower than FP32."""
    model = precision.residual_block(tmp_path / "m.onnx")
    given = {"mixed_precision": "int8", "inputs": precision.samples(tmp_path, (2, 32, 16, 16)), "threshold": 0.3}
    backend, family, route = precision.analysed("onnxruntime", model, tmp_path, **given)
    assert list(family.survey.planner.borders) == [("conv_32x32.1", "conv_32x32.2")]
    (built := tmp_path / "build" / "model.onnx").parent.mkdir()
    backend.build(route, built)
    assert [node.op_type for node in onnx.load(built).graph.node].count("QLinearConv") == 2
