"""Plans as real engines: layer constraints on TensorRT 8.6, casts on later versions, and Q/DQ on all."""

import pytest

from optroute.evaluation.base import Request
from tests.support import precision
from tests.support.workloads import measured

pytestmark = pytest.mark.gpu


def error_of(backend, route, folder, **given):
    """The engine's error."""
    route = {**route, "builder_optimization_level": 0}
    details = backend.build(route, folder / "model.engine").details
    accuracy = measured(backend, Request(route, folder / "model.engine", "final", details=details), **given).accuracy
    return accuracy["outputs"]["y"]["error"]


def test_a_convolutional_block_runs_in_int8(tmp_path):
    given = {"mixed_precision": "fp16,int8", "inputs": precision.samples(tmp_path, (2, 32, 16, 16)), "threshold": 0.1}
    model = precision.residual_block(tmp_path / "m.onnx")
    backend, family, route = precision.analysed("tensorrt", model, tmp_path, metric="relative-l2", **given)
    assert list(family.plan_of(route).values()) == ["int8", "int8", "fp16"]
    assert (
        0.003 < error_of(backend, route, tmp_path, metric="relative-l2", threshold=0.1) < 0.1
    )  # FP16 alone would be more exact.


def test_a_model_that_overflows_is_accurate_with_some_parts_in_fp32(tmp_path):
    given = {"mixed_precision": "fp16", "inputs": precision.samples(tmp_path, (2, 64, 64)), "route_variable": False}
    backend, family, route = precision.analysed(
        "tensorrt", precision.overflowing(tmp_path / "m.onnx"), tmp_path, **given
    )
    assert set(family.plan_of(route).values()) == {"fp16", "fp32"}
    assert error_of(backend, route, tmp_path) < 0.03
