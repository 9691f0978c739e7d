"""Models with odd corners build, pass their check and are timed, unchanged."""

import pytest

from optroute.errors import InputError
from optroute.evaluation.base import Request
from tests.support import models
from tests.support.workloads import measured, onnxruntime_for, tensorrt_for

RANGE = {"shapes": "n=4", "min_shapes": "n=1", "max_shapes": "n=9"}
EVERYWHERE = [(models.odd, RANGE), (models.branches, {}), (models.quantised, {})]


def build(backend, folder, **changes):
    (folder / "build").mkdir()
    route, artifact = {**backend.describe().space.default, **changes}, folder / "build" / backend.artifact_name
    built = backend.build(route, artifact)
    return Request(route, artifact, "final", details=built.details), built


def check_every_case(backend, request):
    measurement = measured(backend, request)
    assert measurement.accuracy["samples"] == len(backend.workload.cases)
    assert measurement.metrics["latency"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "given"), [*EVERYWHERE, (models.suppressor, {})])
def test_on_tensorrt(tmp_path, make, given):
    backend = tensorrt_for(make(tmp_path / "m.onnx"), tmp_path, **given)
    check_every_case(backend, build(backend, tmp_path)[0])


@pytest.mark.parametrize(
    ("make", "given"), [*EVERYWHERE, (models.suppressor, {}), (models.nonzero, {}), (models.reshaper, {})]
)
def test_on_onnxruntime(tmp_path, make, given):
    backend = onnxruntime_for(make(tmp_path / "m.onnx"), tmp_path, **given)
    check_every_case(backend, build(backend, tmp_path)[0])


@pytest.mark.parametrize("level", ["all", "none"])
def test_an_onnxruntime_artifact_has_its_own_copy_of_external_weights(tmp_path, level):
    backend = onnxruntime_for(models.odd(tmp_path / "m.onnx"), tmp_path, **RANGE)
    request, _ = build(backend, tmp_path, graph_optimization_level=level)
    (tmp_path / "weights.bin").unlink()
    check_every_case(backend, request)


def test_the_tensorrt_builder_takes_odd_names_and_types(tmp_path):
    details = build(tensorrt_for(models.odd(tmp_path / "m.onnx"), tmp_path, **RANGE), tmp_path)[1].details
    assert details["tensor_types"]["inputs"]["serving/x:0"] == "float16"
    assert [details["profiles"][0][corner]["rows,cols"] for corner in ("min", "opt", "max")] == [[1], [4], [9]]


def test_latency_is_weighted_over_the_traffic_and_each_shape_is_kept(tmp_path):
    backend = onnxruntime_for(models.encoder(tmp_path / "m.onnx"), tmp_path, shapes=["1x4@3", "64x256@1"])
    measurement = measured(backend, build(backend, tmp_path)[0])
    latency = {shape["label"]: shape["latency"] for shape in measurement.details["shapes"]}
    assert measurement.metrics["latency"] == pytest.approx(0.75 * latency["1x4"] + 0.25 * latency["64x256"])


def test_a_variant_is_a_knob_and_is_judged_against_the_original(model, tmp_path):
    backend = onnxruntime_for(model, tmp_path, variant=models.half(tmp_path / "half.onnx"))
    assert list(backend.describe().space["variant"].values) == ["original", "half.onnx"]
    request, _ = build(backend, tmp_path, variant="half.onnx")
    assert 1e-5 < measured(backend, request).accuracy["outputs"]["y"]["error"] < 1e-2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Swirl_TRT(x)", "Swirl_TRT.*no TensorRT plugins"),
        ("y = trt.plugins.Swirl(x)", "Swirl.*no TensorRT plugins"),
        ("a = Cast<to = 16>(x) \n b = Add(a, a) \n y = Cast<to = 1>(b)", "BF16"),
    ],
)
def test_onnxruntime_refuses_by_name_what_it_cannot_run(tmp_path, body, message):
    model = models.write_model(tmp_path / "m.onnx", f"g (float[4] x) => (float[4] y) {{ {body} }}")
    with pytest.raises(InputError, match=message):
        onnxruntime_for(model, tmp_path)
