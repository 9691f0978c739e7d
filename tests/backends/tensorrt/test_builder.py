"""Real builder calls, which TensorRT-RTX makes without a GPU."""

import pytest

from optroute.backends.selection import Selection
from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed
from optroute.families.builder_settings import BuilderSettings, apply_settings
from tests.support import models
from tests.support.workloads import tensorrt_for


def fresh_config():
    return library.builder().create_builder_config()


def test_every_value_of_every_knob_is_set_and_reads_back():
    found = BuilderSettings().declare(fresh_config(), Selection()).optional
    assert {"builder_optimization_level", "max_aux_streams", "workspace", "tf32"} <= {knob.name for knob in found}
    for knob in found:
        for value in knob.values:
            config = fresh_config()
            statements = apply_settings(config, {knob.name: value})
            assert len(statements) == (value != knob.default), (knob.name, value)
            assert apply_settings(config, {knob.name: value}) == []


def test_a_setting_that_tensorrt_ignores_fails_the_build():
    with pytest.raises(BuildFailed, match="ignored max_aux_streams=-5"):
        apply_settings(fresh_config(), {"max_aux_streams": -5})


def test_a_changed_route_builds_and_says_how(model, tmp_path):
    backend = tensorrt_for(model, tmp_path)
    route = {**backend.describe().space.default, "builder_optimization_level": 1, "workspace": "256MiB"}
    built = backend.build(route, tmp_path / "model.engine", tmp_path / "caches")
    assert "config.builder_optimization_level = 1" in built.details["python"]
    assert f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {2**28})" in built.details["python"]
    assert built.details["tensor_types"] == {"inputs": {"x": "float32"}, "outputs": {"y": "float32"}}


def test_an_operator_that_tensorrt_lacks_fails_the_build_by_name(tmp_path):
    model = models.write_model(tmp_path / "det.onnx", "g (float[3, 3] x) => (float y) { y = Det(x) }")
    backend = tensorrt_for(model, tmp_path)
    with pytest.raises(BuildFailed, match=r"cannot parse det\.onnx"):
        backend.build(backend.describe().space.default, tmp_path / "model.engine")


def test_a_model_that_branches_on_its_data_gets_no_cuda_graph(tmp_path):
    assert not tensorrt_for(models.branches(tmp_path / "m.onnx"), tmp_path).cuda_graph
