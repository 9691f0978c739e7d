"""What a graph holds, and what a knob needs of it. Needs go by words, so that they cover knobs of later releases."""

from __future__ import annotations

import re
from collections.abc import Set

_MATMUL = {"MatMul", "Gemm", "Einsum", "Attention", "MatMulInteger", "QLinearMatMul", "LSTM", "GRU", "RNN"}
_KINDS: dict[str, tuple[str, Set[str]]] = {
    "attention": ("mha|attention", {"Softmax", "Attention"}),
    "concat": ("^-concat", {"Concat"}),
    "convolution": (
        "s2hconv|(?<![a-z])conv(olutions)?(?![a-z])|w2c",
        {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv"},
    ),
    "deconvolution": ("deconv", {"ConvTranspose"}),
    "gelu": ("gelu", {"Gelu", "Erf", "Tanh"}),
    "gradient": ("_grad$", {"Gradient"}),
    "grid-sample": ("grid_sample", {"GridSample"}),
    "group-norm": ("group_norm", {"GroupNormalization", "InstanceNormalization"}),
    "instance-norm": ("inst_norm", {"InstanceNormalization"}),
    "layer-norm": ("layer_norm", {"LayerNormalization", "ReduceMean"}),
    "leaky-relu": ("leaky_relu", {"LeakyRelu", "PRelu"}),
    "matmul": ("gem[mv]|(?<![a-z])fc(?![a-z])", _MATMUL),
    "pooling": ("pool", {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "ReduceMean"}),
    "power": ("pow_", {"Pow"}),
    "quantisation": (
        "(?<![a-z])(i|int|fp)8|igemm|dynq|quantize",
        {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"},
    ),
    "random": ("random", {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}),
    "scatter": ("scatter", {"ScatterND", "ScatterElements", "Scatter"}),
    "sigmoid": ("silu|sigmoid", {"Sigmoid", "Swish"}),
    "top-k": ("topk", {"TopK", "ArgMax", "ArgMin"}),
}
"""For each kind of work, the words in the names of its knobs, and the operators that do it."""


def held_by(operators: Set[str]) -> frozenset[str]:
    return frozenset(kind for kind, (_, doing) in _KINDS.items() if doing & operators)


def needed_by(name: str) -> frozenset[str]:
    return frozenset(kind for kind, (words, _) in _KINDS.items() if re.search(words, name.lower()))
