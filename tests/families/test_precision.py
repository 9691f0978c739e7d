"""A precision for the whole model, on each version of TensorRT. TensorRT-RTX parses and builds for all of them."""

from enum import Enum

import pytest

from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from optroute.backends.tensorrt import library
from optroute.errors import InputError
from optroute.families.precision import Precision
from optroute.families.setup import create
from tests.support import models
from tests.support.versions import pretend, real_api
from tests.support.workloads import tensorrt_for


def default_build(version, model, folder, monkeypatch, **given):
    double, backend = pretend(version, monkeypatch), tensorrt_for(model, folder, route_variable=False, **given)
    details = backend.build(backend.describe().space.default, folder / "model.engine").details
    return double.builds[-1], details


def product_types(network):
    layers = map(network.get_layer, range(network.num_layers))
    return {layer.get_output(0).dtype.name for layer in layers if layer.type.name == "MATRIX_MULTIPLY"}


@pytest.mark.parametrize(
    ("version", "asks_for_types"), [("8.6", False), ("10.16", False), ("10.16", True), ("11.1", False)]
)
def test_fp16_is_a_flag_or_else_casts_in_the_graph(version, asks_for_types, model, tmp_path, monkeypatch):
    build, details = default_build(
        version, model, tmp_path, monkeypatch, precision="fp16", strongly_typed=asks_for_types
    )
    is_typed = asks_for_types or version == "11.1"
    assert (build.strongly_typed, "FP16" in build.flags) == (is_typed, not is_typed)
    assert product_types(build.network) == {"HALF" if is_typed else "FLOAT"}
    assert details["tensor_types"] == {"inputs": {"x": "float32"}, "outputs": {"y": "float32"}}


@pytest.mark.parametrize(("version", "is_typed"), [("8.6", False), ("10.0", True)])
def test_a_models_own_fp16_turns_the_flag_on_only_where_there_are_no_types(version, is_typed, tmp_path, monkeypatch):
    build, _ = default_build(version, models.half(tmp_path / "m.onnx"), tmp_path, monkeypatch)
    assert (build.strongly_typed, "FP16" in build.flags) == (is_typed, not is_typed)


@pytest.mark.parametrize(("precision", "expected"), [("fp32", "FLOAT"), ("fp16", "HALF")])
def test_a_model_that_tensorrt_10_parses_only_with_types_gets_them(precision, expected, model, tmp_path, monkeypatch):
    """TensorRT-RTX has no weak typing, so the refusal that 10 gives to opset 23's Attention is acted here."""
    double, parser = pretend("10.16", monkeypatch), library.tensorrt().OnnxParser
    parse = parser.parse_from_file
    monkeypatch.setattr(parser, "parse_from_file", lambda *given: double._strongly_typed and parse(*given))
    backend = tensorrt_for(model, tmp_path, route_variable=False, precision=precision)
    assert backend.build(backend.describe().space.default, tmp_path / "model.engine").details["strongly_typed"]
    assert product_types(double.builds[-1].network) == {expected}


def test_int8_needs_scales_in_the_model(model, tmp_path_factory):
    with pytest.raises(InputError, match="--mixed-precision int8"):
        tensorrt_for(model, tmp_path_factory.mktemp("s"), precision="fp16+int8")
    quantised = models.quantised(model.with_name("q.onnx"))
    assert tensorrt_for(quantised, tmp_path_factory.mktemp("s"), precision="int8").describe().space


@pytest.mark.parametrize(("attribute", "zero"), [("", ", zero"), ("<output_dtype = 17>", "")])
def test_fp8_needs_scales_of_its_own_in_every_model_that_is_built(attribute, zero, model, tmp_path_factory):
    graph = f"""g (float[4, 32] x) => (float[4, 16] y) <float step = {{0.1}}, float8e4m3fn zero = {{0}}> {{
        q = QuantizeLinear{attribute}(x, step{zero})
        d = DequantizeLinear(q, step{zero})
        y = MatMul(d, w)
    }}"""
    fp8 = models.write_model(model.with_name("fp8.onnx"), graph, opset=21, w=(32, 16))

    def family(source, **given):
        settings = settings_for(source, given)
        return create(Precision, prepare_workload(settings, tmp_path_factory.mktemp("s")), vars(settings))

    assert family(fp8, precision="fp16+fp8").identity() == {"precision": "fp16+fp8"}
    for source, given in (model, {}), (models.quantised(model.with_name("q.onnx")), {}), (model, {"variant": fp8}):
        with pytest.raises(InputError, match=f"{source.name} has no FP8 Q/DQ"):
            family(source, precision="fp32,fp8", **given)
    with pytest.raises(InputError, match="has no INT8 Q/DQ"):
        family(fp8, precision="int8")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"precision": "bf16"}, "no BF16. Leave bf16 out of --precision"),
        ({"mixed_precision": "bf16"}, "no BF16. Leave bf16 out of --mixed-precision"),
        ({"strongly_typed": True}, "no strong typing"),
    ],
)
def test_what_tensorrt_8_lacks_is_refused_before_any_build(given, message, model, tmp_path, monkeypatch):
    double = pretend("8.6", monkeypatch)
    monkeypatch.setattr(library.tensorrt(), "DataType", Enum("DataType", real_api("8.6")["enums"]["DataType"]))
    with pytest.raises(InputError, match=message):
        tensorrt_for(model, tmp_path, route_variable=False, **given).describe()
    assert not double.builds


def test_what_the_gpu_lacks_is_refused(model, tmp_path, monkeypatch):
    pretend("11.1", monkeypatch)
    machine = {"gpu": "Tesla T4", "compute_capability": "7.5", "tensorrt": "11.1"}
    monkeypatch.setattr("optroute.backends.tensorrt.probe.describe_machine", lambda: (machine, False))
    with pytest.raises(InputError, match="Tesla T4 has no BF16"):
        tensorrt_for(model, tmp_path, mixed_precision="fp16,bf16", route_variable=False).describe()
