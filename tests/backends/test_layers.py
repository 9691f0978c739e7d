"""Where the time goes. TensorRT's profiler itself is tested on a GPU."""

from unittest.mock import Mock

import numpy as np
import pytest

import optroute
from optroute.backends.layers import Layer, typical_run
from optroute.backends.onnxruntime.runner import SessionRunner
from optroute.backends.tensorrt.profiler import kind_of
from optroute.evaluation.base import Request
from optroute.evaluation.profile import layer_profile
from optroute.workload.model.attention import AttentionCount
from tests.support import models
from tests.support.scripted_gpu import run_in_this_process
from tests.support.workloads import onnxruntime_for, profiled

FUSED, SOFTMAX = "_gemm_mha_v2_myl3_6", "__myl_MulMaxSubExpSum_myl109_3"
REGION = "{ForeignNode[/encoder/Unsqueeze_3.../attn/Softmax]}"
SIGNATURE = "g (float[2, 4, 16, 8] x) => (float[2, 4, 16, 8] y)"
SPELT_OUT = """
    k = Transpose<perm = [0, 1, 3, 2]>(x)
    scores = MatMul(x, k)
    weights = Softmax(scores)
    is_nan = IsNaN(weights)
    guarded = Where(is_nan, zero, weights)
"""


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (FUSED, "Attention"),
        ("_gemv_mha_v1_myl0_4", "Attention"),
        (SOFTMAX, "Softmax"),
        ("__myl_bb1_3_MaxSubExpSumDivMul", "Softmax"),
        (REGION, "Fused region"),
        (f"Reformatting CopyNode for Input Tensor 0 to {REGION}", "Copy"),
        ("/encoder/mha/MatMul_myl109_2", "Matrix product"),
        ("sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize32x32x64", "Matrix product"),
        ("/model.10/m/m.0/attn/pe/conv/Conv", "Convolution"),
        ("__myl_DivMulTra_myl109_4", "Pointwise or reduction"),
    ],
)
def test_a_layer_of_tensorrt_is_known_by_its_name(name, kind):
    assert kind_of(name) == kind


@pytest.mark.parametrize(
    ("names", "count", "attention"),
    [
        ([FUSED, FUSED], AttentionCount(2), "fused"),
        ([FUSED, FUSED, SOFTMAX], AttentionCount(2, other_softmaxes=1), "fused"),
        ([FUSED, SOFTMAX], AttentionCount(2), "partly fused"),
        ([SOFTMAX, SOFTMAX], AttentionCount(2), "unfused"),
        ([REGION], AttentionCount(2), "unknown"),
        ([FUSED, REGION], AttentionCount(2), "unknown"),
        ([REGION, SOFTMAX], AttentionCount(2, other_softmaxes=1), "unknown"),
        ([SOFTMAX], AttentionCount(0, other_softmaxes=1), None),
    ],
)
def test_fusion_is_claimed_or_denied_only_on_evidence(names, count, attention):
    assert layer_profile([Layer(name, kind_of(name), 1) for name in names], count)["attention"] == attention


def test_a_profile_leaves_out_spikes_and_adds_up_a_kernels_launches():
    times = (90, 90, 90), (70, 0.5, 1.5), (1.5, 70, 1.5), (1.5, 0.5, 70)
    runs = [[Layer(name, "", ms) for name, ms in zip("baa", run, strict=True)] for run in times]
    layers = layer_profile(typical_run(runs), AttentionCount())["layers"]
    assert [(layer["name"], layer["milliseconds"]) for layer in layers] == [("a", 2), ("b", 1.5)]


@pytest.mark.parametrize(
    ("body", "kind", "attention"),
    [
        (f"{SPELT_OUT} y = MatMul(guarded, x)", "Softmax", "unfused"),
        ("y = Attention(x, x, x)", "Attention", "fused"),
        ("scores = MatMul(x, w)  y = Softmax(scores)", "Softmax", None),
    ],
)
def test_onnx_runtime_gives_the_time_of_each_node(tmp_path, body, kind, attention):
    weights = {"zero": np.zeros((), np.float32), "w": (8, 8)}
    backend = onnxruntime_for(
        models.write_model(tmp_path / "m.onnx", f"{SIGNATURE} {{ {body} }}", 23, **weights), tmp_path
    )
    artifact = tmp_path / "build" / "model.onnx"
    artifact.parent.mkdir()
    request = Request({}, artifact, details=backend.build({}, artifact).details)
    files = set(tmp_path.rglob("*"))
    profile = profiled(backend, request)
    assert profile["attention"] == attention
    assert [layer["milliseconds"] > 0 for layer in profile["layers"] if layer["kind"] == kind] == [True]
    assert set(tmp_path.rglob("*")) == files


def test_a_profiler_that_fails_costs_only_the_profile(model, tmp_path, monkeypatch):
    run_in_this_process(monkeypatch)
    failing = Mock(side_effect=RuntimeError("no profiler"))
    monkeypatch.setattr(SessionRunner, "time_layers", failing)
    result = optroute.tune(model, tmp_path / "study", backend="onnxruntime", trials=1, duration="1ms", warm_up="1ms")
    assert (failing.call_count, result.verdict, result.record["winner"]["profile"]) == (1, "no-gain", None)
