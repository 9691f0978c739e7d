"""The plain form of attention on a real GPU."""

import numpy as np
import pytest

from optroute.evaluation.base import Request
from tests.support.attention import layer, session
from tests.support.workloads import profiled, tensorrt_for

pytestmark = pytest.mark.gpu


def built(folder, mask, form, batch=2):
    model = layer(folder / "model.onnx", mask=mask, sizes=(batch, 128), width=128)
    backend, route, engine = tensorrt_for(model, folder, precision="fp16"), {"graph:attention": form}, folder / "engine"
    return model, backend, Request(route, engine, details=backend.build(route, engine).details)


@pytest.mark.parametrize("mask", ["padding", "causal and padding"])
def test_the_plain_form_keeps_the_zeros_of_a_wholly_masked_row(mask, tmp_path):
    model, backend, request = built(tmp_path, mask, "plain")
    inputs = {"x": np.random.default_rng(0).normal(0, 0.3, (2, 128, 128)).astype(np.float32)}
    inputs["mask"] = np.array([[0] * 128, [0] * 28 + [1] * 100])
    with request.open_with(backend) as runner:
        np.testing.assert_allclose(runner.run(inputs)["y"], session(model).run(None, inputs)[0], atol=0.03)


@pytest.mark.parametrize(("form", "attention"), [("original", "unfused"), ("plain", "fused")])
def test_the_profile_tells_that_only_the_plain_form_is_fused(form, attention, tmp_path):
    """For a small batch, the builder finds FP32 kernels faster, and those are never fused."""
    _, backend, request = built(tmp_path, "padding", form, batch=256)
    profile = profiled(backend, request)
    assert profile["attention"] == attention, profile
