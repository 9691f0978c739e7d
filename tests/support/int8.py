"""Small models with each kind of site for Q/DQ, and their calibration."""

import numpy as np

from optroute.families.mixed_precision import forms
from optroute.families.mixed_precision.parts import channel_axis
from optroute.families.mixed_precision.simulation import Session
from tests.support import precision
from tests.support.attention import GUARD
from tests.support.models import write_model

TOKENS, IMAGES = (2, 64, 64), (2, 3, 16, 16)


def encoder(path, outlier=1.0, norm_first=False):
    """A layer as transformers exports it, and a head that reads one token. One channel of its first norm is large."""
    heads = "".join(
        f"{at}p = MatMul(normed, w{at})  {at}h = Reshape({at}p, by_head)  {at} = Transpose<perm = {perm}>({at}h) "
        for at, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    graph = f"""g (float[2, 64, 64] x) => (float[2, 64] y)
    <float root = {{0.2}}, float zero = {{0.0}}, int64 first = {{0}}> {{
        normed = LayerNormalization(x, gains, shifts)  {heads}
        qs = Mul(q, root)  ks = Mul(k, root)  scores = MatMul(qs, ks)  weights = Softmax<axis = 3>(scores)  {GUARD}
        mixed = MatMul(safe, v)  apart = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(apart, joined)
        projected = MatMul(merged, wo)  biased = Add(projected, bias)
        attended = Add(biased, {"x" if norm_first else "normed"})
        bounded = Tanh(attended)  wide = MatMul(bounded, up)  gate = Sigmoid(wide)  active = Mul(wide, gate)
        narrow = MatMul(active, down)  summed = Add(narrow, bounded)
        y = Gather<axis = 1>(summed, first)
    }}"""
    gains, rng = np.float32([outlier] + [1] * 63), np.random.default_rng(2)
    weights = {f"w{at}": rng.normal(0, 0.2, (64, 64)).astype(np.float32) / gains[:, None] for at in "qkv"}
    shapes = {"by_head": np.array([2, 64, 2, 32]), "joined": np.array(TOKENS)}
    stored = {"gains": gains, "shifts": (64,), "bias": (64,), "wo": (64, 64), "up": (64, 128), "down": (128, 64)}
    return write_model(path, graph, **shapes, **weights, **stored)


def detector(path):
    """A neck like YOLO's, between a stem of three channels and a head of four."""
    graph = """g (float[2, 3, 16, 16] x) => (float[2, 4, 16, 16] y) <float[4] twice = {1, 1, 2, 2}> {
        stem = Conv(x, w1)  stem_gate = Sigmoid(stem)  early = Mul(stem, stem_gate)
        inner = Conv(early, w2)  inner_gate = Sigmoid(inner)  late = Mul(inner, inner_gate)
        added = Add(early, late)
        pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(added)
        small = Conv(pooled, w3)
        large = Resize(small, , twice)
        joined = Concat<axis = 1>(large, added)
        merged = Conv(joined, w4)
        y = Conv(merged, w5)
    }"""
    channels = [(32, 3), (32, 32), (32, 32), (32, 64), (4, 32)]
    return write_model(path, graph, **{f"w{number}": (*each, 1, 1) for number, each in enumerate(channels, 1)})


def analysed(model, shape, **given):
    """As `precision.analysed`, on TensorRT and with a threshold that lets every layer be INT8."""
    inputs = given.pop("inputs", None) or precision.samples(model.parent, shape)
    settings = {"precision": "fp16", "mixed_precision": "fp16,int8", "metric": "relative-l2", "threshold": 0.5}
    return precision.analysed("tensorrt", model, model.parent, inputs=inputs, route_variable=False, **settings | given)


def simulated_error(graph, calibration, x, placement=()):
    """With every layer in INT8."""
    layers = {node.output[0]: "int8" for node in graph.nodes if channel_axis(graph, node) is not None}
    forms_of_it = (forms.simulated(graph, layers, calibration, frozenset(placement)), graph)
    actual, expected = (Session(each).run({"x": x})["y"] for each in forms_of_it)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
