"""What a catalogue entry means for the search. Rules go by words, so that they cover knobs of later releases too."""

from __future__ import annotations

import re
from collections.abc import Set

from optroute.families.build_routes.priors import measured_effects, prior_of
from optroute.families.build_routes.public import public_knobs
from optroute.space import Knob
from optroute.space.catalogue import UNSET, Option

UNLIKELY = 0.1
"""The prior of a knob whose operators the model lacks. TensorRT's own rewriting may still bring them in."""

_UNSAFE_NAME = re.compile(
    r"(ignore|skip|disable|no)_\w*check|assume|unsafe|imprecise|causal|:lower_gelu|:noop$|(?<![a-z])(debug|dump|test)"
)
_UNSAFE_HELP = re.compile(r"\b(must|required|assum\w+|unsafe|testing|debug\w*)\b")
_NUMERIC_NAME = re.compile(
    r"_acc(um\w*)?($|[_:])|intermediate_type|i8x?f16|^-s2h|fp_div|promote|approx|fast_?math|precision|tf32"
    r"|(fp16|bf16)$|pow_strength"
)
_NUMERIC_HELP = re.compile(r"accumulat|approximat|precision|rounding|denormal\b")

_MATMUL = {"MatMul", "Gemm", "Einsum", "Attention", "MatMulInteger", "QLinearMatMul", "LSTM", "GRU", "RNN"}
_NEEDS: tuple[tuple[str, Set[str]], ...] = (
    ("deconv", {"ConvTranspose"}),
    ("s2hconv|(?<![a-z])conv(?![a-z])|w2c", {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv"}),
    ("mha|attention", {"Softmax", "Attention"}),
    ("gem[mv]|(?<![a-z])fc(?![a-z])", _MATMUL),
    ("(?<![a-z])(i|int|fp)8|igemm|dynq|quantize", {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}),
    ("group_norm", {"GroupNormalization", "InstanceNormalization"}),
    ("inst_norm", {"InstanceNormalization"}),
    ("layer_norm", {"LayerNormalization", "ReduceMean"}),
    ("pool", {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "ReduceMean"}),
    ("topk", {"TopK", "ArgMax", "ArgMin"}),
    ("gelu", {"Gelu", "Erf", "Tanh"}),
    ("silu|sigmoid", {"Sigmoid", "Swish"}),
    ("leaky_relu", {"LeakyRelu", "PRelu"}),
    ("scatter", {"ScatterND", "ScatterElements", "Scatter"}),
    ("grid_sample", {"GridSample"}),
    ("random", {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}),
    ("pow_", {"Pow"}),
)
_NAMED_IN_HELP = re.compile(r"(?<![\w.])([0-9]{1,9})(\+?)(?=(?: or [0-9]+)?\s*:)")
_STEPS = (16, 32, 64, 128, 256)
_SMALL = (1, 2, 4, 8, 16)


def route_knob(option: Option, operators: Set[str] | None) -> Knob:
    """`operators` are the model's, where there is a model."""
    name = option.name.lower()
    applies = operators is None or all(needed & operators for words, needed in _NEEDS if re.search(words, name))
    values, public = _candidates(option), public_knobs().get(option.name)
    return Knob(
        option.name,
        dict.fromkeys((*values, option.default)),
        option.default,
        help=" ".join(option.help.split()),
        prior=prior_of(option.name, measured_effects()) if applies else UNLIKELY,
        like_default=[value for value in values if public and option.default == UNSET and str(value) == public.usual],
        numerics=bool(_NUMERIC_NAME.search(name) or _NUMERIC_HELP.search(option.help.lower())),
    )


def is_unsafe(option: Option) -> bool:
    """Whether it skips a check, assumes something of the model, or is not meant to be moved."""
    return bool(_UNSAFE_NAME.search(option.name.lower()) or _UNSAFE_HELP.search(option.help.lower()))


def _candidates(option: Option) -> list[str] | list[int]:
    if not (allowed := option.integers):
        return list(option.listed)
    if public := public_knobs().get(option.name):
        return [number for number in map(int, public.values) if number in allowed]
    default, named = 0 if option.default == UNSET else int(option.default), _NAMED_IN_HELP.findall(option.help)
    numbers = {int(number) for number in (*option.listed, *(number for number, _ in named))}
    if allowed.stop - allowed.start <= len(_SMALL) + 1:
        numbers = set(allowed)
    elif len(named) < 2 or option.listed or any(and_above for _, and_above in named):  # Otherwise an enumeration.
        numbers |= set(_ladder(option.name, default))
    return sorted({default, *(number for number in numbers if number in allowed)})


def _ladder(name: str, default: int) -> tuple[int, ...]:
    if default > 2:
        return max(1, default // 4), default // 2, default * 2, default * 4
    return _STEPS if re.search("step|tile_size|block_size", name) else _SMALL
