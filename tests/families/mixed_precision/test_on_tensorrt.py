"""TensorRT-RTX really parses and builds each form. It cannot run them, which test_on_gpu.py does."""

import numpy as np
import onnx
import pytest

from tests.support import precision
from tests.support.models import write_model
from tests.support.versions import pretend


def first_build(version, make, shape, folder, monkeypatch, **given):
    double, given = pretend(version, monkeypatch), {"inputs": precision.samples(folder, shape), **given}
    backend, _, route = precision.analysed("tensorrt", make(folder / "m.onnx"), folder, route_variable=False, **given)
    details = backend.build(route, folder / "model.engine").details
    assert details["tensor_types"] == {"inputs": {"x": "float32"}, "outputs": {"y": "float32"}}
    return double.builds[-1], backend.deliver(route, details, folder)["precision"]


def types_by_layer(network):
    layers = list(map(network.get_layer, range(network.num_layers)))
    return [(layer.type.name, layer.get_output(0).dtype.name) for layer in layers]


@pytest.mark.parametrize("version", ["8.6", "10.16", "11.1"])
def test_parts_that_overflow_stay_in_fp32_in_the_first_build(version, tmp_path, monkeypatch):
    build, section = first_build(
        version, precision.overflowing, (2, 64, 64), tmp_path, monkeypatch, mixed_precision="fp16"
    )
    high = {part["name"]: part["reason"] for part in section["parts"] if part["precision"] == "fp32"}
    assert set(high) == {"other.1", "residual.1", "norm.1"}
    assert all("FP16 ends at 65,504" in reason for reason in high.values())
    onnx.checker.check_model(tmp_path / section["model"], full_check=True)
    if version == "8.6":
        assert {"FP16", "OBEY_PRECISION_CONSTRAINTS"} <= build.flags
        nodes = ("scaled", "stream", "sum", "squares", "mean", "positive", "root", "normed")
        assert build.layer_precisions == {f"node_of_{node}": "FLOAT" for node in nodes}
    else:
        types = types_by_layer(build.network)
        assert build.strongly_typed
        assert {found for kind, found in types if kind in ("MATRIX_MULTIPLY", "SOFTMAX")} == {"HALF"}
        assert {found for kind, found in types if kind in ("REDUCE", "UNARY")} == {"FLOAT"}


@pytest.mark.parametrize(
    ("version", "asked", "around"),
    [
        ("8.6", "fp16,int8", "FLOAT"),
        ("11.1", "fp16,int8", "HALF"),
        ("11.1", "bf16,int8", "BF16"),
        ("11.1", "int8", "FLOAT"),
    ],
)
def test_int8_is_qdq_on_inputs_weights_and_the_shortcut(version, asked, around, tmp_path, monkeypatch):
    given = {"mixed_precision": asked, "threshold": 0.3}
    build, _ = first_build(version, precision.residual_block, (2, 32, 16, 16), tmp_path, monkeypatch, **given)
    types = types_by_layer(build.network)
    assert types.count(("QUANTIZE", "INT8")) == types.count(("DEQUANTIZE", around)) == 5
    assert ("INT8" in build.flags) == (version == "8.6")


def test_an_operator_that_a_later_opset_replaces_keeps_its_part(tmp_path, monkeypatch):
    def make(path):
        graph = """g (float[1, 8, 8, 8] x) => (float[1, 8, 16, 16] y) {
            a = Conv<kernel_shape = [1, 1]>(x, w)
            large = Upsample(a, scales)
            y = Conv<kernel_shape = [1, 1]>(large, w)
        }"""
        return write_model(path, graph, opset=9, w=(8, 8, 1, 1), scales=np.array([1, 1, 2, 2], np.float32))

    build, _ = first_build("11.1", make, (1, 8, 8, 8), tmp_path, monkeypatch, mixed_precision="bf16", threshold=0.3)
    assert ("RESIZE", "BF16") in types_by_layer(build.network)


def test_bf16_is_measured_where_onnx_runtime_lacks_an_operators_latest_form(tmp_path, monkeypatch):
    pretend("11.1", monkeypatch)
    graph = """g (float[1, 8, 8, 8] x) => (float[1, 8, 1, 1] y) {
        a = Conv(x, w)
        y = RoiAlign(a, boxes, images)
    }"""
    stored = {"w": (8, 8, 1, 1), "boxes": np.array([[1, 1, 5, 6]], np.float32), "images": np.array([0])}
    model = write_model(tmp_path / "m.onnx", graph, **stored)
    _, family, _ = precision.analysed("tensorrt", model, tmp_path, mixed_precision="bf16", route_variable=False)
    assert family.survey.samples
