import base64
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from optroute.errors import InputError
from optroute.workload import tensors
from optroute.workload.samples import formats
from optroute.workload.samples.perf_analyzer import Flat
from optroute.workload.types import TensorSpec
from tests.support.models import write_model

FLAT = [0, 1, 2, 3, 4, 5]
ENCODED = {"b64": base64.encodebytes(np.float16(FLAT).tobytes()).decode()}


@pytest.fixture
def read(workload_of, tmp_path):
    def read(dims, document, **given):
        model = write_model(tmp_path / "m.onnx", f"g (float16[{dims}] x) => (float16[{dims}] y) {{ y = Neg(x) }}")
        Path("data.json").write_text(json.dumps(document))
        return [case for case in workload_of(model, inputs="data.json", **given).cases if case.role != "range"]

    return read


@pytest.mark.parametrize(
    ("dims", "tensor", "given", "shape"),
    [
        ("2, 3", FLAT, {}, (2, 3)),
        ("2, 3", ENCODED, {}, (2, 3)),
        ("2, 3", {"content": FLAT}, {}, (2, 3)),
        ("2, 3", [FLAT[:3], FLAT[3:]], {}, (2, 3)),
        ("n, 2, 3", FLAT, {}, (1, 2, 3)),
        ("n, t", {"content": FLAT, "shape": [3, 2]}, {}, (3, 2)),
        ("n, t", {"content": ENCODED, "shape": [6]}, {}, (1, 6)),
        ("n, h, w", {**ENCODED, "shape": [3, 2]}, {}, (1, 3, 2)),
        ("n, t", FLAT, {"shapes": ["4x4", "3x2"]}, (3, 2)),
        ("n, h, w", FLAT, {"shapes": "8x3x2", "min_shapes": "1x3x2"}, (1, 3, 2)),
        ("n, t", FLAT, {"shapes": "2x8", "min_shapes": "1x1"}, (1, 6)),
    ],
)
def test_a_tensor_takes_its_shape_from_the_file_the_traffic_or_the_model(read, dims, tensor, given, shape):
    (case,) = read(dims, {"data": [{"x": tensor}]}, **given)
    np.testing.assert_array_equal(tensors.load(case.inputs)["x"], np.float16(FLAT).reshape(shape), strict=True)


def test_a_tensor_with_a_shape_of_its_own_may_be_a_stack(read):
    cases = read("n, 3", {"data": [{"x": {"content": FLAT, "shape": [2, 3]}}]}, shapes="1x3")
    assert [tensors.load(case.inputs)["x"].tolist() for case in cases] == [[FLAT[:3]], [FLAT[3:]]]


def test_streams_are_read_in_turn_and_validation_data_gives_the_references(read):
    def streams(name, sign):
        return [[{name: [sign * n] * 6} for n in stream] for stream in ([1, 2], [3])]

    cases = read("n, 2, 3", {"data": streams("x", 1), "validation_data": streams("y", -1)}, references="data.json")
    found = [{**tensors.load(case.inputs), **tensors.load(case.reference)} for case in cases]
    np.testing.assert_equal(found, [{"x": np.full((1, 2, 3), n), "y": np.full((1, 2, 3), -n)} for n in (1, 2, 3)])


@pytest.mark.parametrize(
    ("dims", "tensor", "given", "message"),
    [
        ("n, t", FLAT, {}, "6 values of float16 and no shape, where n x t is expected"),
        ("n, t", FLAT, {"shapes": ["2x3", "3x2"]}, "no shape, where 2x3 or 3x2 is"),
        ("2, 2", ENCODED, {}, "6 values of float16 and no shape, where 2x2 is"),
        ("n, t", {"content": FLAT, "shape": [2, 2]}, {}, "6 values of float16, and its shape 2x2 takes 4"),
        ("n, t", {"content": FLAT, "shape": [-1, 2]}, {}, "not a list of whole numbers"),
        ("n", {"b64": "AAAA"}, {}, "3 bytes, which is no whole number of float16"),
        ("n", {"b64": "AA-_AA=="}, {}, "nor Base64 text"),
        ("n", {"shape": [6]}, {}, "neither a list"),
        ("n", ["1"], {}, "holds text"),
    ],
)
def test_what_is_unclear_is_refused(read, dims, tensor, given, message):
    with pytest.raises(InputError, match=rf"data\.json.*{message}"):
        read(dims, {"data": [{"x": tensor}]}, **given)


LEAVES = st.sampled_from([None, 0, 2, -1, 0.5, 10**30, "AAAAAA==", "é", [], [2], [0, 10**30]])
KEYS = st.sampled_from(["content", "shape", "b64"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=4))
def test_any_tensor_is_read_or_refused(tmp_path, tensor):
    (file := tmp_path / "data.json").write_text(json.dumps({"data": [{"x": tensor}]}))
    with suppress(InputError):
        found = formats.read_json(file, wants_outputs=False)[0]["x"]
        spec = TensorSpec("x", "float32", ("n", 1))
        assert isinstance(found.shaped(spec, [], True) if isinstance(found, Flat) else found, np.ndarray)
