import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from optroute import load, tune
from optroute.backends.tensorrt import cuda, library
from optroute.errors import AccuracyFailed
from optroute.evaluation.base import Request
from optroute.workload import tensors
from tests.support import models
from tests.support.program import optroute, record_of
from tests.support.workloads import measured, profiled, tensorrt_for

pytestmark = pytest.mark.gpu
QUICK = {"builder_optimization_level": 0}
KERNEL_OF_3_S = """
from optroute.backends.tensorrt import cuda

PTX = b'''.version 7.0
.target sm_70
.address_size 64
.visible .entry spin() {
    .reg .u64 now, stop;
    .reg .pred goes_on;
    mov.u64 stop, %globaltimer;
    add.u64 stop, stop, 3000000000;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 goes_on, now, stop;
    @goes_on bra again;
    ret;
}'''
cuda.activate()
kernel = cuda.call("cuModuleGetFunction", cuda.call("cuModuleLoadData", PTX + bytes(1)), b"spin")
cuda.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
print("launched", flush=True)
cuda.call("cuCtxSynchronize")
"""


def built(backend, folder, **changes):
    route = {**backend.describe().space.default, **QUICK, **changes}
    return Request(
        route, folder / "model.engine", "final", details=backend.build(route, folder / "model.engine").details
    )


def measure(backend, folder, metrics=frozenset(), **changes):
    return measured(backend, replace(built(backend, folder, **changes), metrics=metrics))


def samples(folder, *arrays):
    for index, sample in enumerate(arrays):
        np.savez(folder / f"{index}.npz", **sample)
    return [folder / f"{index}.npz" for index in range(len(arrays))]


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_timing_says_whether_it_used_a_graph(model, tmp_path, cuda_graph):
    backend = tensorrt_for(model, tmp_path, cuda_graph=cuda_graph)
    measurement = measured(backend, built(backend, tmp_path), copies=not cuda_graph)
    (shape,) = measurement.details["shapes"]
    assert shape["cuda_graph"] is cuda_graph
    assert 0 < shape["min"] <= measurement.metrics["latency"] <= shape["p99"]


def test_a_kernel_of_another_process_is_noticed(model, tmp_path):
    backend = tensorrt_for(model, tmp_path)
    request = built(backend, tmp_path)
    (idle,) = measured(backend, request).details["shapes"]
    with subprocess.Popen([sys.executable, "-c", KERNEL_OF_3_S], stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"launched\n"
        (shared,) = measured(backend, request).details["shapes"]
    assert (idle["gpu_was_busy"], shared["gpu_was_busy"]) == (False, True)


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_streams_run_a_dynamic_engine_at_one_shape_and_give_the_right_outputs(tmp_path, cuda_graph):
    given = {"shapes": "4x32", "batches": "1,8", "streams": "1,3", "cuda_graph": cuda_graph}
    backend = tensorrt_for(models.perceptron(tmp_path / "m.onnx", "n"), tmp_path, **given)
    request = built(backend, tmp_path, **{"serve:batch": 8, "serve:streams": 3})
    measurement = measured(backend, request, **given)
    (shape,) = measurement.details["shapes"]
    assert measurement.accuracy["passed"] and shape["cuda_graph"] is cuda_graph
    assert shape["fill_ms"] == pytest.approx(7000 / measurement.metrics["items_per_second"])


def test_a_served_engine_answers_concurrent_calls_of_any_size(tmp_path):
    model, rng = models.perceptron(tmp_path / "m.onnx", "n"), np.random.default_rng(0)
    result = tune(model, tmp_path / "s", shapes="1x32", batches=8, streams=3, trials=1, pin=QUICK, duration="20ms")
    requests = [rng.random((rows, 32), np.float32) for rows in rng.integers(1, 20, 60)]
    with load(result.folder) as delivered, ThreadPoolExecutor(6) as callers:
        for x, answer in zip(requests, list(callers.map(delivered, requests)), strict=True):
            np.testing.assert_allclose(answer["y"], delivered(x)["y"], atol=1e-5)


def test_wrong_outputs_fail(model, tmp_path):
    backend = tensorrt_for(model, tmp_path)
    case = backend.workload.cases[0]
    tensors.save(case.reference, {"y": -tensors.load(case.reference)["y"]})
    with pytest.raises(AccuracyFailed, match="'y'"):
        measure(backend, tmp_path)


def test_each_shape_runs_on_its_own_profile(tmp_path):
    rng = np.random.default_rng(0)
    inputs = samples(tmp_path, *({"x": rng.normal(size=(rows, 32)).astype(np.float32)} for rows in (8, 1, 8, 32, 8)))
    backend = tensorrt_for(models.perceptron(tmp_path / "m.onnx", "n"), tmp_path, inputs=inputs, profiles=2)
    shapes = measure(backend, tmp_path, **{"profile:exact:8x32": True}).details["shapes"]
    assert {shape["label"]: shape["profile"] for shape in shapes} == {"8x32": 1, "1x32": 0, "32x32": 0}


def test_memory_covers_a_context_for_each_profile_and_is_the_same_in_search_and_confirmation(tmp_path):
    graph = """g (float[n, 32] x) => (float[n, 32] y) {
        wide = MatMul(x, up)
        active = Relu(wide)
        y = MatMul(active, down)
    }"""
    model = models.write_model(tmp_path / "m.onnx", graph, up=(32, 8192), down=(8192, 32))
    backend = tensorrt_for(model, tmp_path, shapes="8x32", max_shapes="8192x32", profiles=2)
    request = replace(built(backend, tmp_path, **{"profile:exact:8x32": True}), metrics=frozenset({"memory"}))
    checks = ("search", "final", "none")
    (counted,) = {measured(backend, replace(request, check=check)).metrics["memory"] for check in checks}
    free = cuda.call("cuMemGetInfo")
    engine = library.runtime().deserialize_cuda_engine(request.artifact.read_bytes())
    contexts = [engine.create_execution_context() for _ in range(engine.num_optimization_profiles)]
    assert len(contexts) == 2
    assert counted == pytest.approx(free - cuda.call("cuMemGetInfo"), rel=0.15)


def test_an_output_whose_size_depends_on_the_data_is_timed_without_a_graph(tmp_path):
    backend = tensorrt_for(models.nonzero(tmp_path / "m.onnx"), tmp_path)
    request = built(backend, tmp_path)
    (shape,) = measured(backend, request).details["shapes"]
    assert shape["cuda_graph"] is False
    with request.open_with(backend) as runner:
        for x in (-np.ones((4, 32)), np.eye(4, 32), np.ones((4, 32))):
            np.testing.assert_array_equal(runner.run({"x": x.astype(np.float32)})["where"], np.nonzero(x > 0))


def test_a_shape_tensor_reshapes_the_output(tmp_path):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    inputs = samples(tmp_path, *({"x": x, "shape": np.array([rows, -1])} for rows in (3, 2, 8)))
    backend = tensorrt_for(models.reshaper(tmp_path / "m.onnx"), tmp_path, inputs=inputs)
    with built(backend, tmp_path).open_with(backend) as runner:
        for rows in (2, 8):
            np.testing.assert_array_equal(runner.run({"x": x, "shape": np.array([rows, -1])})["y"], x.reshape(rows, -1))


def test_a_profile_names_the_layers_outside_fused_regions(tmp_path):
    graph = "g (float[8, 64, 64, 64] x) => (float[8, 64, 62, 62] y) { [stem] y = Conv(x, w) }"
    backend = tensorrt_for(models.write_model(tmp_path / "m.onnx", graph, w=(64, 64, 3, 3)), tmp_path)
    profile = profiled(backend, built(backend, tmp_path))
    assert profile["attention"] is None
    assert any(layer["name"].startswith("stem") and layer["milliseconds"] > 0 for layer in profile["layers"]), profile


def test_energy_comes_from_the_counter(model, tmp_path):
    backend = tensorrt_for(model, tmp_path)
    if not backend.describe().counts_energy:
        pytest.skip("this GPU has no energy counter")
    assert measure(backend, tmp_path, frozenset({"energy"})).metrics["energy"] > 0


def test_a_build_says_whether_it_used_a_timing_cache(tmp_path):
    graph = "g (float[1, 8, 8, 8] x) => (float[1, 8, 6, 6] y) { y = Conv(x, w) }"
    model = models.write_model(tmp_path / "m.onnx", graph, w=(8, 8, 3, 3))
    backend, caches = tensorrt_for(model, tmp_path), tmp_path / "caches"
    default = backend.describe().space.default

    def used_cache(**changes):
        return backend.build({**default, **changes}, tmp_path / "model.engine", caches).details["used_timing_cache"]

    assert [used_cache(), used_cache(max_aux_streams=0), used_cache(**QUICK)] == [False, True, False]
    for file in caches.iterdir():
        file.write_bytes(b"not a cache" * 100)
    assert not used_cache()


def test_a_study_chooses_tensorrt_and_delivers_an_engine(model, tmp_path):
    output = optroute(
        "tune",
        model,
        "--study",
        tmp_path / "s",
        "--trials",
        2,
        "--duration",
        "20ms",
        "--pin",
        "builder_optimization_level=0",
    )
    record = record_of(tmp_path / "s")
    assert "Backend: tensorrt" in output
    assert record["verdict"] in ("faster", "no-gain")
    assert record["artifact"]["path"] == "model.engine"
    assert record["environment"]["gpu"]
