"""The default rule on synthetic logits that share a large offset."""

import numpy as np
import pytest

from optroute.accuracy.comparison import Sample
from optroute.accuracy.logits import moved_probability
from optroute.accuracy.metrics import difference


def error_in_fp16(offset, name="logits", mask=None):
    logits = np.random.default_rng(0).normal(offset, 3, (2, 8, 500)).astype(np.float32)
    if mask:
        logits[..., ::2] = mask
    with np.errstate(over="ignore"):
        return difference("part-l2", name, Sample({name: logits.astype(np.float16)}, {name: logits})).error


@pytest.mark.parametrize("mask", [None, -1e5, -np.inf])
def test_rounding_that_moves_much_probability_fails_and_the_usual_rounding_passes(mask):
    assert error_in_fp16(0, mask=mask) < error_in_fp16(-100, mask=mask) < 0.03 < error_in_fp16(-1100, mask=mask)


def test_an_output_that_is_not_named_as_logits_may_have_any_offset():
    assert error_in_fp16(1100, "depth") < 0.03 < error_in_fp16(1100, "start_logits")


def test_the_error_is_half_of_the_mean_share_that_moves_and_ignores_a_common_shift():
    expected, actual = np.log([[0.5, 0.5], [0.1, 0.9]]), np.log([[0.9, 0.1], [0.1, 0.9]]) + 7
    assert moved_probability(actual, expected, np.zeros((2, 2), bool)).error == pytest.approx(0.4 / 2 / 2)
