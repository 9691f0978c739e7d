"""The plain form of attention on a real GPU."""

from contextlib import closing, nullcontext

import numpy as np
import pytest

from optroute.backends.base import Request
from tests.support.attention import layer, session
from tests.support.workloads import tensorrt_for

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("mask", ["padding", "causal and padding"])
@pytest.mark.parametrize(("form", "attention"), [("original", "unfused"), ("plain", "fused")])
def test_the_plain_form_is_fused_and_keeps_the_zeros_of_a_wholly_masked_row(form, attention, mask, tmp_path):
    model = layer(tmp_path / "model.onnx", mask=mask, sizes=(2, 128), width=128)
    backend, route, engine = tensorrt_for(model, tmp_path, precision="fp16"), {"graph:attention": form}, tmp_path / "e"
    request = Request(route, engine, details=backend.build(route, engine).details)
    inputs = {"x": np.random.default_rng(0).normal(0, 0.3, (2, 128, 128)).astype(np.float32)}
    inputs["mask"] = np.array([[0] * 128, [0] * 28 + [1] * 100])
    with closing(backend.open(request)) as runner:
        np.testing.assert_allclose(runner.run(inputs)["y"], session(model).run(None, inputs)[0], atol=0.03)
    profile = backend.profile(request, nullcontext)
    assert profile["attention"] == attention, profile
    assert 0 < sum(each["milliseconds"] for each in profile["layers"]) < 5
