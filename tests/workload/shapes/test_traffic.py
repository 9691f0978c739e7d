import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.errors import InputError
from optroute.workload.shapes.parse import parse_shapes, split_weight
from optroute.workload.shapes.traffic import MOST_COUNTED_SHAPES, Range, counted_mix
from optroute.workload.types import TensorSpec
from tests.support import models


def mix(workload):
    return {served.label: served.weight for served in workload.traffic}


def save_samples(folder, *shapes):
    folder.mkdir()
    for index, shape in enumerate(shapes):
        np.savez(folder / f"{index}.npz", ids=np.full(shape, index), mask=np.ones(shape, np.int64))
    return folder


@pytest.mark.parametrize(
    "shapes",
    [
        *("8x128", "8X128", " 8 × 128 ", "8*128", "[8, 128]", "ids:8x128", "ids:8x128, mask:8X128,", "*:8x128"),
        *("ids:[8,128] mask:[8,128]", "'ids':8x128", "ids=8x128;mask=8x128", "batch=8,tokens=128", "ids:8 x 128"),
        *([8, 128], (8, 128), {"ids": (8, 128)}, {"ids": "8x128", "mask": [8, 128]}, ["8x128@2", "8X128@1"]),
    ],
)
def test_a_shape_is_read_as_people_type_it(workload_of, encoder, shapes):
    (served,) = workload_of(encoder, shapes=shapes).traffic
    assert (served.label, served.shapes, served.weight) == ("8x128", {"ids": (8, 128), "mask": (8, 128)}, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "'ids' is batch x tokens.*size of batch, tokens.*--shapes"),
        ({"shapes": "batch=8"}, "size of tokens.*ids:8x8"),
        ({"shapes": "idz:8x128"}, "no input 'idz'. Did you mean 'ids'"),
        ({"shapes": "8x128x3"}, "batch x tokens in the model, not 8x128x3"),
        ({"shapes": "ids:8x128,mask:8x64"}, "'tokens' is 128 in 'ids' but 64 in 'mask'"),
        ({"shapes": "ids:8x128,ids:4x128"}, "two shapes"),
        ({"shapes": "ids:8x-1,mask:8x4"}, "Cannot read the shape 'ids:8x-1"),
        ({"shapes": "8x1.5"}, "Cannot read the shape"),
        ({"shapes": "8x128,4x64"}, "once for each shape"),
        ({"shapes": ""}, "empty"),
        ({"shapes": "0x128"}, "every input is empty"),
        ({"shapes": "999999x999999"}, "over the limit of 8 GiB"),
        ({"shapes": ["8x128@0"]}, "above zero"),
        ({"shapes": ["8x128@nan"]}, "above zero"),
        ({"shapes": ["8x128@3", "1x8"]}, "some have none"),
        ({"shapes": "8x128", "max_shapes": "4x256"}, "8x128 in the samples or --shapes, where at most 4x256 is"),
        (
            {"shapes": "8x128", "min_shapes": "32x256", "max_shapes": "1x8"},
            "--min-shapes is 32x256.*--max-shapes is 1x8",
        ),
    ],
)
def test_a_bad_shape_is_refused_with_what_was_expected(workload_of, encoder, given, message):
    with pytest.raises(InputError, match=message):
        workload_of(encoder, **given)


@given(st.dictionaries(st.text("ab0:,/@.", min_size=1), st.lists(st.integers(0, 999), min_size=1), min_size=1))
def test_any_name_reads_back_in_quotes(shapes):
    text = ",".join(f"'{name}':{'x'.join(map(str, shape))}" for name, shape in shapes.items())
    assert split_weight(f"{text}@25%") == (text, 0.25)
    assert split_weight(text) == (text, None)
    assert parse_shapes(text, shapes) == {name: tuple(shape) for name, shape in shapes.items()}


@given(st.text("a8x:,'[]@ -", max_size=14))
def test_any_text_gives_shapes_or_an_input_error(text):
    try:
        assert parse_shapes(split_weight(text)[0])
    except InputError as error:
        assert "Write it like" in str(error)


def test_odd_names_need_no_quotes(workload_of, tmp_path):
    workload = workload_of(models.odd(tmp_path / "m.onnx"), shapes="serving/x:0:3x16,rows,cols:3")
    assert workload.largest == {"serving/x:0": (3, 16), "rows,cols": (3,), "keep": (3, 16), "scale": ()}


def test_weights_make_the_mix_and_the_heaviest_comes_first(workload_of, encoder):
    workload = workload_of(encoder, shapes=["1x32@25%", "8x16 @ 75%"])
    assert list(mix(workload).items()) == [("8x16", 0.75), ("1x32", 0.25)]
    assert (workload.smallest["ids"], workload.largest["ids"]) == ((1, 16), (8, 32))


def test_traffic_is_counted_from_the_samples(workload_of, encoder, tmp_path):
    workload = workload_of(encoder, inputs=save_samples(tmp_path / "s", (1, 4), (2, 8), (2, 8), (2, 8)))
    assert mix(workload) == {"2x8": 0.75, "1x4": 0.25}


def test_a_long_tail_of_shapes_is_banded_and_keeps_its_mean():
    lengths = [*range(1, 201), *[128] * 100]
    banded = counted_mix([{"x": (length,)} for length in lengths])
    assert len(banded) <= MOST_COUNTED_SHAPES
    assert banded[0][0] == {"x": (128,)}
    assert sum(shapes["x"][0] * weight for shapes, weight in banded) == pytest.approx(np.mean(lengths), rel=0.03)


def test_finalists_meet_both_ends_every_served_shape_and_some_between(workload_of, encoder, tmp_path):
    samples = save_samples(tmp_path / "s", (8, 128))
    workload = workload_of(encoder, inputs=samples, shapes=["8x128", "2x16"], min_shapes="1x8", max_shapes="32x256")
    extra = {case.shapes["ids"] for case in workload.cases if case.role == "range"}
    assert {(1, 8), (32, 256), (2, 16)} < extra
    assert sum(1 < batch < 32 and 8 < tokens < 256 for batch, tokens in extra - {(2, 16)}) >= 2
    assert "No sample is 2x16" in workload.notes[0]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)).map(sorted), min_size=1, max_size=4))
def test_checkpoints_lie_in_the_range_and_keep_tied_dimensions_equal(spans):
    low, high = zip(*spans, strict=True)
    accepted = Range({"a": low, "b": low[::-1]}, {"a": high, "b": high[::-1]})
    for shapes in accepted.checkpoints([TensorSpec(name, "float32", None) for name in "ab"]):
        accepted.require(shapes, "a checkpoint")
        assert shapes["a"] == shapes["b"][::-1]


def test_the_limit_on_dimensions_is_named(workload_of, tmp_path):
    dims = ", ".join("1" * 33)
    model = models.write_model(tmp_path / "m.onnx", f"g (float[{dims}] x) => (float[{dims}] y) {{ y = Relu(x) }}")
    with pytest.raises(InputError, match="'x' has 33 dimensions, over the limit of 32"):
        workload_of(model)


def test_a_sample_outside_the_shapes_given_is_refused(workload_of, encoder, tmp_path):
    with pytest.raises(InputError, match=r"'ids' is 2x8 in .*0\.npz, where 4x8 is expected"):
        workload_of(encoder, inputs=save_samples(tmp_path / "s", (2, 8)), shapes="4x8")


def test_shapes_whose_short_names_would_be_alike_are_told_apart(workload_of, tmp_path):
    graph = "g (float[a] x, float[b] y, float[c] z) => (float[d] all) { all = Concat<axis = 0>(x, y, z) }"
    workload = workload_of(models.write_model(tmp_path / "m.onnx", graph), shapes=["a=8,b=8,c=4", "a=8,b=4,c=4"])
    assert list(mix(workload)) == ["8+8+4", "8+4+4"]
