"""What keeps INT8 accurate: smoothing, corrected biases and clipped ranges."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.simulation import Session
from optroute.families.mixed_precision.smoothing import smoothed
from optroute.families.mixed_precision.types import SITE_KINDS, Survey
from optroute.onnx_graph.editing import Graph
from tests.support import int8
from tests.support.models import write_model
from tests.support.versions import pretend


@pytest.fixture(autouse=True)
def _tensorrt(monkeypatch):
    pretend("8.6", monkeypatch)


def unseen(shape):
    return np.random.default_rng(7).normal(size=shape).astype(np.float32)


def convolutions(path):
    """One channel between them is a hundred times the rest."""
    graph = "g (float[2, 32, 8, 8] x) => (float[2, 32, 8, 8] y) { a = Conv(x, w1, b)  r = Relu(a)  y = Conv(r, w2) }"
    first, second = np.random.default_rng(0).normal(0, 0.2, (2, 32, 32, 1, 1)).astype(np.float32)
    first[0] *= 100
    second[:, 0] /= 100
    return write_model(path, graph, w1=first, w2=second, b=(32,))


@pytest.mark.parametrize(
    ("make", "shape", "tensor", "added"),
    [
        (lambda path: int8.encoder(path, 100, norm_first=True), int8.TOKENS, "normed", 0),
        (lambda path: int8.encoder(path, 100), int8.TOKENS, "normed", 1),
        (convolutions, (2, 32, 8, 8), "r", 0),
    ],
    ids=["folded into a norm", "beside a shortcut", "folded into a convolution"],
)
def test_smoothing_changes_nothing_in_fp32_and_saves_int8_from_an_outlier(make, shape, tensor, added, tmp_path):
    graph, x = Graph.load(model := make(tmp_path / "m.onnx")), unseen(shape)
    calibration = int8.analysed(model, shape)[1].calibration
    changed = smoothed(graph, {}, calibration, {tensor})[0]
    np.testing.assert_allclose(*(Session(each).run({"x": x})["y"] for each in (changed, graph)), atol=1e-3)
    assert len(changed.nodes) == len(graph.nodes) + added
    without = replace(calibration, smoothings={})
    assert int8.simulated_error(graph, calibration, x) < 0.3 * int8.simulated_error(graph, without, x)


def as_integers(graph, calibration):
    layers = [node.output[0] for node in graph.nodes if node.op_type in ("Conv", "MatMul")]
    return forms.integer(graph, dict.fromkeys(layers, "int8-static"), calibration)


def as_qdq(graph, calibration):
    layers = [node.output[0] for node in graph.nodes if node.op_type in ("Conv", "MatMul")]
    return forms.simulated(graph, dict.fromkeys(layers, "int8"), calibration, frozenset(SITE_KINDS))


LOUD = np.float32([10] * 4 + [1] * 28)


@pytest.mark.parametrize("form", [as_integers, as_qdq])
@pytest.mark.parametrize(
    ("rows", "nodes"),
    [
        (32, "h = Conv(x, loud, low)  a = LeakyRelu<alpha = 0.1>(h)  y = Conv(a, quiet)"),
        (32, "a = Relu(x)  h = Conv(a, kernel, b)  m = MatMul(a, w)  k = Add(m, c)  y = Add(h, k)"),
        (64, "u = Conv(x, kernel)  v = Mul(u, gain)  j = Concat<axis = 1>(v, v)  h = MatMul(j, w)  y = Add(h, j)"),
    ],
    ids=["negative values before a LeakyRelu", "channels on two axes", "a Concat before a residual addition"],
)
def test_the_methods_do_no_harm_where_a_tensor_has_unusual_neighbours(rows, nodes, form, tmp_path):
    kernel, x = np.random.default_rng(0).normal(0, 0.2, (32, 32, 1)).astype(np.float32), unseen((4, 32, 48))
    weights = {"loud": kernel * LOUD[:, None, None], "low": -1.5 * LOUD, "quiet": kernel / LOUD[:, None], "w": (48, 48)}
    weights |= {"kernel": kernel, "b": (32,), "c": (48,), "gain": np.float32([30] + [1] * 47)}
    used = {name: value for name, value in weights.items() if re.search(rf"\b{name}\b", nodes)}
    model = write_model(
        tmp_path / "m.onnx", f"g (float[4, 32, 48] x) => (float[4, {rows}, 48] y) {{ {nodes} }}", **used
    )
    graph, calibration = Graph.load(model), int8.analysed(model, x.shape)[1].calibration
    exact = Session(graph).run({"x": x})["y"]
    helped, plain = (
        np.linalg.norm(Session(form(graph, each)).run({"x": x})["y"] - exact)
        for each in (calibration, replace(calibration, smoothings={}, means={}))
    )
    assert helped < 1.2 * plain


def test_the_strength_of_smoothing_follows_the_outlier(tmp_path):
    def largest_factor(outlier):
        (folder := tmp_path / str(outlier)).mkdir()
        family = int8.analysed(int8.encoder(folder / "m.onnx", outlier), int8.TOKENS)[1]
        return max(family.calibration.smoothings.get("normed", [[1]])[0])

    assert largest_factor(1) < 1.5 < 30 < largest_factor(100) < 100


def test_a_corrected_bias_takes_away_the_shift_from_rounded_weights(tmp_path):
    """The input has a mean, and each channel's small weights all round down."""
    text = "g (float[64, 32] x) => (float[64, 32] y) <float mean = {8.0}> { a = Add(x, mean)  y = Gemm(a, w, b) }"
    weights = np.full((32, 32), 0.003, np.float32) + np.eye(32, dtype=np.float32)
    graph, x = Graph.load(model := write_model(tmp_path / "m.onnx", text, w=weights, b=(32,))), unseen((64, 32))
    calibration = int8.analysed(model, x.shape)[1].calibration
    without = replace(calibration, means={})
    assert int8.simulated_error(graph, calibration, x) < 0.2 * int8.simulated_error(graph, without, x)


def test_a_rare_value_that_does_not_matter_is_clipped(tmp_path):
    text = """g (float[2000, 64] x) => (float[2000, 64] y) {
        a = Add(x, spike)  b = MatMul(a, w)  y = Tanh(b)
    }"""
    spike = np.zeros((2000, 64), np.float32)
    spike[5, 4] = 1000
    model = write_model(tmp_path / "m.onnx", text, spike=spike, w=(64, 64))
    assert 3 < int8.analysed(model, spike.shape)[1].calibration.ranges["a"][1] < 10


def test_the_stored_analysis_gives_the_same_survey(tmp_path):
    survey = int8.analysed(int8.encoder(tmp_path / "m.onnx", 100), int8.TOKENS)[1].survey
    assert survey.calibration.smoothings
    assert survey.site_errors["residual"] > 1
    assert Survey.from_json(json.loads(json.dumps(survey.to_json()))) == survey
