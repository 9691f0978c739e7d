"""Models as exporters and hubs leave them are tuned, or refused for their true cause."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from optroute.api.dry_run import space_of
from optroute.api.tune import settings_for
from optroute.errors import InputError
from optroute.evaluation.base import Request
from optroute.study.events import Listener
from optroute.workload import tensors
from optroute.workload.model.read import read_model
from tests.support import models
from tests.support.scripted_gpu import run_in_this_process
from tests.support.workloads import measured, onnxruntime_for, tensorrt_for

CROSS_ATTENTION = """g (float[n, length, 8] dec, float[n, length, 8] enc) => (float[n, length, length] y) {
    t = Transpose<perm = [0, 2, 1]>(enc)
    y = MatMul(dec, t)
}"""


def built(backend, folder):
    (folder / "build").mkdir()
    route, artifact = backend.describe().space.default, folder / "build" / backend.artifact_name
    return Request(route, artifact, "final", details=backend.build(route, artifact).details)


def checked(model, folder, **given):
    """The workload, once the default route has passed on all of its cases."""
    backend = onnxruntime_for(model, folder, **given)
    assert measured(backend, built(backend, folder)).metrics["latency"] > 0
    return backend.workload


@pytest.fixture
def dry_run(monkeypatch):
    """Gives what was said."""
    run_in_this_process(monkeypatch)

    def run(model, backend="onnxruntime", **given):
        said, listener = [], Listener()
        listener.note = listener.warn = said.append
        space_of(settings_for(model, {"backend": backend, "trials": 1, **given}), None, listener)
        return "\n".join(said)

    return run


def in_hub_cache(folder, dtype):
    """The model and its weights are links to files that are named by their hashes."""
    (folder / "blobs").mkdir(), (folder / "snapshot").mkdir()
    kind = "float" if dtype is np.float32 else "bfloat16"
    graph = f"g ({kind}[2, 64] x) => ({kind}[2, 64] y) {{ y = MatMul(x, w) }}"
    path = models.write_model(folder / "blobs" / "model.onnx", graph, w=(2 * np.eye(64)).astype(dtype))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx_data")
    for name, blob in (("model.onnx", "1111"), ("model.onnx_data", "2222")):
        (folder / "blobs" / name).rename(folder / "blobs" / blob)
        (folder / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    return folder / "snapshot" / "model.onnx"


@pytest.mark.parametrize(
    ("make", "dtype"), [(onnxruntime_for, np.float32), (tensorrt_for, np.float32), (tensorrt_for, ml_dtypes.bfloat16)]
)
def test_weights_are_read_through_the_links_of_a_hub_cache(tmp_path, make, dtype):
    backend = make(in_hub_cache(tmp_path, dtype), tmp_path)
    case = backend.workload.cases[0]
    np.testing.assert_equal(tensors.load(case.reference)["y"], 2 * tensors.load(case.inputs)["x"].astype(np.float32))
    assert built(backend, tmp_path).artifact.stat().st_size


def test_a_link_to_a_missing_blob_is_named(tmp_path):
    model = in_hub_cache(tmp_path, np.float32)
    (tmp_path / "blobs" / "2222").unlink()
    with pytest.raises(InputError, match=r"a link to \.\./blobs/2222, which is missing"):
        read_model(model)


def narrow(path, dtype, is_input=True):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (kind, TensorProto.FLOAT) if is_input else (TensorProto.FLOAT, kind)
    node = helper.make_node("DequantizeLinear" if is_input else "QuantizeLinear", ["x", "scale", "zero"], ["y"])
    weights = [
        numpy_helper.from_array(np.array(2, "f4"), "scale"),
        numpy_helper.from_array(np.zeros((), dtype), "zero"),
    ]
    values = ([helper.make_tensor_value_info(name, kind, [5])] for name, kind in (("x", x), ("y", y)))
    graph = helper.make_graph([node], "g", *values, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


@pytest.mark.parametrize(
    ("dtype", "is_input"), [("float8_e4m3fn", True), ("float8_e5m2", False), ("int4", True), ("uint4", False)]
)
def test_narrow_types_keep_their_values(tmp_path, dtype, is_input):
    small = np.array([0, 1, 2, 3, 4], np.float32)
    x, y = (small, 2 * small) if is_input else (2 * small, small)
    np.savez(tmp_path / "x.npz", x=x)
    model = narrow(tmp_path / "m.onnx", getattr(ml_dtypes, dtype), is_input)
    workload = checked(model, tmp_path, inputs=tmp_path / "x.npz")
    np.testing.assert_equal(tensors.load(workload.cases[0].reference)["y"].astype(np.float32), y)


@pytest.mark.parametrize("dtype", ["int4", "float8_e5m2"])
def test_tensorrt_refuses_an_input_by_its_type(tmp_path, dry_run, dtype):
    with pytest.raises(InputError, match=f"TensorRT cannot load.* {dtype}"):
        dry_run(narrow(tmp_path / "m.onnx", getattr(ml_dtypes, dtype)), "tensorrt")


@pytest.mark.parametrize("make", [onnxruntime_for, tensorrt_for])
def test_one_name_may_stand_for_sizes_that_differ(tmp_path, make):
    model = models.write_model(tmp_path / "m.onnx", CROSS_ATTENTION)
    before, backend = model.read_bytes(), make(model, tmp_path, shapes="dec:1x1x8,enc:1x12x8")
    assert tensors.load(backend.workload.cases[0].reference)["y"].shape == (1, 1, 12)
    assert "'length' is 1 in 'dec' but 12 in 'enc'" in backend.workload.notes[0]
    assert built(backend, tmp_path).artifact.exists()
    assert model.read_bytes() == before


@pytest.mark.parametrize("inputs", ["float[n, 8] x", "float[4, 8] x"])
def test_shapes_that_an_edit_of_the_input_left_stale_are_corrected(tmp_path, inputs):
    graph = f"g ({inputs}) => (float[1, 8] y) <float[1, 8] a> {{ a = Relu(x)  y = Neg(a) }}"
    np.savez(tmp_path / "s.npz", x=np.ones((4, 8), "f4"), y=-np.ones((4, 8), "f4"))
    model, sample = models.write_model(tmp_path / "m.onnx", graph), tmp_path / "s.npz"
    workload = checked(model, tmp_path, inputs=sample, references=sample)
    assert (workload.model.stale, workload.model.outputs[0].fits((4, 8))) == (("y", "a"), True)


def test_inner_tensors_and_outputs_may_reuse_the_name_of_another_size(tmp_path):
    graph = """g (float[n, s] x) => (float[n, s] y) <float[n, s] a, float[n, s] b, float[n, s] c, float[n, s] d> {
        a = Concat<axis = 1>(x, x)  b = Relu(a)  c = Relu(x)  d = Neg(c)  y = Concat<axis = 1>(b, d)
    }"""
    np.save(tmp_path / "x.npy", np.ones((2, 3), "f4"))
    np.array([[1] * 6 + [-1] * 3] * 2, "f4").tofile(tmp_path / "y.bin")
    model = models.write_model(tmp_path / "m.onnx", graph)
    workload = checked(model, tmp_path, inputs=tmp_path / "x.npy", references=tmp_path / "y.bin")
    assert (workload.model.stale, workload.model.outputs[0].dims) == (("a", "b"), ("n", ""))


def test_a_weight_that_is_listed_as_an_input_stays_a_weight(tmp_path, dry_run):
    graph = "g (float[2, 8] x, float[8] bias) => (float[2, 8] y) { y = Add(x, bias) }"
    model = models.write_model(tmp_path / "m.onnx", graph, bias=np.ones(8, "f4"))
    np.savez(tmp_path / "s.npz", x=np.ones((2, 8)), bias=np.ones(8))
    workload = checked(model, tmp_path, inputs=tmp_path / "s.npz", shapes="x:2x8,bias:8")
    assert tensors.load(workload.cases[0].reference)["y"].tolist() == [[2] * 8] * 2
    np.savez(tmp_path / "s.npz", x=np.ones((2, 8)), bias=np.zeros(8))
    with pytest.raises(InputError, match="'bias' is a weight"):
        dry_run(model, inputs=tmp_path / "s.npz")


@pytest.mark.parametrize("has_references", [False, True])
def test_a_model_that_onnxruntime_cannot_load_gets_its_reason_and_no_other_advice(tmp_path, dry_run, has_references):
    model = models.write_model(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Add(x, x) }", opset=6)
    np.savez(sample := tmp_path / "s.npz", x=np.ones(2), y=np.full(2, 2))
    with pytest.raises(InputError, match=r"ONNX Runtime cannot load m.onnx.*Add\(6\)") as refusal:
        dry_run(model, inputs=sample, references=[sample] * has_references)
    assert "--references" not in str(refusal.value)


def test_operators_that_tensorrt_lacks_are_named_on_either_backend(tmp_path, dry_run):
    path = tmp_path / "m.onnx"
    graph = "g (float[1, 8, 8] x) => (float[1] y) { a = com.microsoft.FastGelu(x)  y = Det(a) }"
    proto = onnx.load(models.write_model(path, graph))
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(proto, path)
    assert "Det, FastGelu, which TensorRT lacks" in dry_run(path)
    with pytest.raises(InputError, match="no operator Det, FastGelu"):
        dry_run(path, "tensorrt")


def test_a_quantised_model_is_called_so(tmp_path, model, dry_run):
    assert "holds Q/DQ" in dry_run(models.quantised(tmp_path / "q.onnx"))
    assert "Q/DQ" not in dry_run(model)
