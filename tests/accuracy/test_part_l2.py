"""The default metric on synthetic outputs that mix scales."""

import numpy as np
import pytest

from optroute.accuracy.blind_spots import blind_spot
from optroute.accuracy.comparison import Sample
from optroute.accuracy.gate import AccuracyGate, Tolerance
from optroute.errors import AccuracyFailed

LOWEST = float(np.finfo(np.float32).min)
DEFAULT = AccuracyGate({"y": Tolerance("y", "part-l2", 0.03)})


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def some(share, *shape):
    return np.random.default_rng(0).random(shape) < share


def with_biases(x):
    return 10 * (x + np.random.default_rng(0).normal(-1, 2, (x.shape[1], 1, 1)))


def joined(axis, *parts):
    return np.concatenate(parts, axis)


# `n` draws normal values of a shape, and `d` marks the small part, which is the one to be damaged.
MIXED = {
    "scores under boxes": lambda n, d: joined(1, 640 * sigmoid(n(1, 4, 99)), d(sigmoid(n(1, 20, 99) - 6))),
    "scores beside boxes": lambda n, d: joined(2, sigmoid(n(1, 99, 4)), d(sigmoid(n(1, 99, 20) - 6))),
    "one box a sample": lambda n, d: joined(1, 640 * sigmoid(n(1, 4)), d(sigmoid(n(1, 1)))),
    "one box among padding": lambda n, d: joined(
        1, joined(2, 640 * sigmoid(n(1, 1, 4)), d(sigmoid(n(1, 1, 1)))), np.zeros((1, 99, 5))
    ),
    "flattened keypoints": lambda n, d: joined(2, 640 * sigmoid(n(1, 17, 2)), d(sigmoid(n(1, 17, 1)))).reshape(1, -1),
    "interleaved": lambda n, d: np.stack([30 * n(2, 64), d(n(2, 64))], -1).reshape(2, -1),
    "scattered": lambda n, d: np.where(some(0.3, 4, 16, 32), 1e3 * n(4, 16, 32), d(1e-3 * n(4, 16, 32))),
    "faint and signed": lambda n, d: joined(1, n(4, 16), d(1e-4 * n(4, 16))),
    "a corner": lambda n, d: joined(1, 1e3 * n(1, 32, 64), joined(2, 1e3 * n(1, 16, 48), d(n(1, 16, 16)))),
    "one item": lambda n, d: joined(0, 1e3 * n(7, 32), d(n(1, 32))),
    "three scales": lambda n, d: joined(1, 1e4 * n(4, 8), 100 * n(4, 8), d(n(4, 8))),
    "huge channels": lambda n, d: joined(2, d(n(2, 16, 96)), 2000 + 100 * n(2, 16, 2)),
    "one token beside huge channels": lambda n, d: joined(
        2, joined(1, n(1, 15, 96), d(n(1, 1, 96))), 2000 + 100 * n(1, 16, 2)
    ),
    "a few masked": lambda n, d: np.where(some(0.1, 4, 32), -1e4, d(n(4, 32))),
    "a few masked beyond FP16": lambda n, d: np.where(some(0.1, 4, 32), LOWEST, d(n(4, 32))),
    "a mask just beyond FP16": lambda n, d: np.where(some(0.3, 4, 32), -1e6, d(n(4, 32))),
    "two masks": lambda n, d: np.where(some(0.2, 4, 32), -1e9, np.where(some(0.45, 4, 32), -1e4, d(n(4, 32)))),
    "one channel among masks and larger channels": lambda n, d: np.where(
        some(0.1, 2, 16, 64), -1e4, joined(2, d(100 * n(2, 16, 1)), np.geomspace(100, 1e4, 63) * n(2, 16, 63))
    ),
    "one channel, mostly masked": lambda n, d: np.where(
        some(0.7, 2, 64, 64), LOWEST, joined(2, d(n(2, 64, 1)), np.geomspace(1, 30, 63) * n(2, 64, 63))
    ),
    "nearly all masked": lambda n, d: np.where(np.arange(1000) % 333 == 7, d(n(1, 1000)), -1e9),
    "half of four masked": lambda n, d: np.where(np.arange(4) < 2, d(n(1, 4)), -1e4),
    "probabilities near zero": lambda n, d: d(softmax(5 * n(8, 1000))),
    "channels that ReLU killed": lambda n, d: d(with_biases(n(2, 64, 7, 7)).clip(min=0)),
    "saturated": lambda n, d: d(np.tanh(with_biases(n(2, 64, 14, 14)))),
    "channels that SiLU killed": lambda n, d: d((x := with_biases(n(2, 64, 14, 14))) * sigmoid(x)),
    "logits far below zero": lambda n, d: -110 + 20 * n(2, 16, 1) + d(3 * n(2, 16, 500)),
    "temperatures in kelvin": lambda n, d: 290 + d(6 * n(64, 1)),
    "a signal with silences": lambda n, d: d(n(1, 1, 8000) * np.sin(np.arange(8000) / 900) ** 4),
}
DAMAGE = {"zeros": np.zeros_like, "wrong sign": np.negative, "halved": lambda values: values / 2}


def samples(kind, damage=np.positive, seed=0, count=4):
    """The outputs have errors of 0.2% before their last operator, and are rounded to FP16."""

    def output(number, error, change):
        values, errors = (np.random.default_rng([seed, number, side]) for side in (1, 2))
        return MIXED[kind](lambda *shape: values.normal(size=shape) + error * errors.normal(size=shape), change)

    with np.errstate(over="ignore"):
        return [
            Sample({"y": output(number, 2e-3, damage).astype("f2")}, {"y": output(number, 0, np.positive).astype("f4")})
            for number in range(count)
        ]


@pytest.mark.parametrize("kind", MIXED)
def test_honest_half_precision_passes(kind):
    for seed in range(3):
        assert DEFAULT.judge(samples(kind, seed=seed))["passed"]


@pytest.mark.parametrize("kind", MIXED)
def test_damage_to_the_small_part_fails(kind):
    assert [name for name, damage in DAMAGE.items() if DEFAULT.report(samples(kind, damage))["passed"]] == []


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("scores under boxes", "[:, 4:24, :]"),
        ("interleaved", "[:, 1::2]"),
        ("one item", "[7, :]"),
        ("one token beside huge channels", "[:, 15, :]"),
        ("faint and signed", "whose values are about"),
    ],
)
def test_a_failure_names_the_output_the_part_and_the_error(kind, part):
    with pytest.raises(AccuracyFailed, match=r"output 'y' had an error of 0\.\d+ against") as failure:
        DEFAULT.judge(samples(kind, np.zeros_like))
    assert f"in the part {part}" in str(failure.value)


def test_a_large_value_that_strays_among_small_ones_keeps_its_rounding_error():
    rng = np.random.default_rng(0)
    reference = joined(1, 1e3 * rng.normal(size=(4, 16)), 1e-3 * rng.normal(size=(4, 16)))
    reference[0, 0] = 0.5
    actual = reference + 2 * rng.normal(size=(4, 32)) * (np.arange(32) < 16)
    assert DEFAULT.judge([Sample({"y": actual}, {"y": reference})])["passed"]


def test_a_flat_stretch_of_a_feature_map_keeps_its_rounding_errors():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(1, 8, 16, 56))
    reference[0, 3, 5] = 0.5
    actual = reference + 0.01 * rng.normal(size=reference.shape)
    assert DEFAULT.judge([Sample({"y": actual}, {"y": reference})])["passed"]


def test_a_mask_must_still_mask():
    reference = np.array([[1.0, 2, 3, LOWEST]])
    verdicts = {
        fill: DEFAULT.report([Sample({"y": np.array([[1.0, 2, 3, fill]])}, {"y": reference})])["passed"]
        for fill in (-np.inf, -65504, -1e4, -5, 0, np.nan)
    }
    assert list(verdicts.values()) == [True, True, True, False, False, False]


@pytest.mark.parametrize("kind", ["one box a sample", "one box among padding"])
def test_the_error_does_not_depend_on_the_order_of_the_samples_or_on_copies(kind):
    mixed, rng = [samples(kind, np.zeros_like)[0], *samples(kind, count=20)[1:]], np.random.default_rng(0)
    orders = [mixed, mixed[::-1], 2 * mixed, *([mixed[at] for at in rng.permutation(20)] for _ in range(3))]
    (error,) = {DEFAULT.report(order)["outputs"]["y"]["error"] for order in orders}
    assert error > DEFAULT.rules["y"].threshold


@pytest.mark.parametrize("metric", ["cos", "relative-l2", "row-l2"])
@pytest.mark.parametrize("kind", ["scores under boxes", "flattened keypoints", "a few masked", "huge channels"])
def test_a_metric_that_cannot_see_a_part_is_found_out(metric, kind):
    sample = samples(kind)[0]
    assert f"{metric} at a threshold of 0.01 cannot see" in blind_spot(Tolerance("y", metric, 0.01), sample)
    assert blind_spot(Tolerance("y", "lInf", 1e-6), sample) is None


def test_an_output_of_one_scale_has_no_blind_spot():
    reference = {"y": np.random.default_rng(0).normal(size=(4, 16, 32))}
    assert blind_spot(Tolerance("y", "cos", 0.01), Sample(reference, reference)) is None
