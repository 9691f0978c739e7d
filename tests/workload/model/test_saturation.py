"""Models that others quantised with 8-bit weights. On an x86 CPU without VNNI their sums do overflow."""

import numpy as np
import onnx
import onnxruntime
import pytest

from optroute.workload.model.saturation import make_weights_unsigned
from tests.support.models import write_model
from tests.support.workloads import onnxruntime_for

DYNAMIC = "q, step, zero = DynamicQuantizeLinear(x)"
STATIC = "q = QuantizeLinear(x, unit, u0) d = DequantizeLinear(q, unit, u0) v = DequantizeLinear(w, one, s0)"
RESULT = "r = QuantizeLinear(p, large, u0) y = DequantizeLinear(r, large, u0)"
INTEGER = "i = MatMulInteger(q, w, zero) f = Cast<to = 1>(i)"
GRAPHS = {
    "MatMulInteger": f"{DYNAMIC} {INTEGER} y = Div(f, full)",
    "DynamicQuantizeMatMul": f"{DYNAMIC} {INTEGER} s = Mul(step, unit) t = Mul(f, s) r = Relu(t) y = Mul(r, full)",
    "MatMulIntegerToFloat": f"{STATIC} y = MatMul(d, v)",
    "QLinearMatMul": f"{STATIC} p = MatMul(d, v) {RESULT}",
    "QGemm": f"{STATIC} p = Gemm(d, v) {RESULT}",
    "QLinearConv": f"{STATIC} p = Conv(d, v) {RESULT}",
}


def saved_by_onnxruntime(operator, folder, largest=127):
    """Every input is 1, and every weight is `largest`."""
    shape = (64, 64, 1, 1) if "Conv" in operator else (64, 64)
    graph = f"""g (float{list(shape)} x) => (float{list(shape)} y)
        <float unit = {{{1 / 255}}}, float one = {{1}}, float full = {{255}}, float large = {{64}},
         uint8 u0 = {{0}}, int8 s0 = {{0}}> {{ {GRAPHS[operator]} }}"""
    options, path = onnxruntime.SessionOptions(), folder / "saved.onnx"
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    if operator == "QGemm":
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "saved.onnx.data")
    onnxruntime.InferenceSession(write_model(folder / "m.onnx", graph, w=np.full(shape, largest, np.int8)), options)
    return path, {"x": np.ones(shape, np.float32)}


@pytest.mark.parametrize("operator", GRAPHS)
def test_unsigned_weights_give_the_exact_sums(operator, tmp_path):
    path, inputs = saved_by_onnxruntime(operator, tmp_path)
    make_weights_unsigned(path)
    graph = onnx.load(path).graph
    assert operator in [node.op_type for node in graph.node]
    assert [tensor.data_type for tensor in graph.initializer if len(tensor.dims) > 1] == [onnx.TensorProto.UINT8]
    assert sum(file.stat().st_size for file in tmp_path.glob("saved*")) < 1.5 * 64 * 64
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, inputs)[0], 64 * 127, rtol=1e-5)


def test_weights_that_cannot_overflow_keep_the_quicker_form(tmp_path):
    path, inputs = saved_by_onnxruntime("MatMulInteger", tmp_path, largest=64)
    before = path.read_bytes()
    make_weights_unsigned(path)
    assert path.read_bytes() == before
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, inputs)[0], 64 * 64, rtol=1e-5)


def test_a_build_on_a_cpu_that_hides_the_overflow_is_right_on_any(tmp_path, monkeypatch):
    monkeypatch.setattr("optroute.workload.model.saturation.sums_saturate", lambda: False)
    _, inputs = saved_by_onnxruntime("QLinearMatMul", tmp_path)
    backend = onnxruntime_for(tmp_path / "m.onnx", tmp_path)
    (built := tmp_path / "build" / "model.onnx").parent.mkdir()
    backend.build(backend.describe().space.default, built)
    assert [tensor.data_type for tensor in onnx.load(built).graph.initializer if tensor.dims[1:]] == [
        onnx.TensorProto.UINT8
    ]
    np.testing.assert_allclose(onnxruntime.InferenceSession(built).run(None, inputs)[0], 64 * 127)
