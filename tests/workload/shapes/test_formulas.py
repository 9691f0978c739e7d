import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.record import Context, ModelInfo, ServedShape, TensorInfo, WorkloadInfo
from optroute.settings import Settings
from optroute.settings.earlier import EarlierStudy
from optroute.workload.model.read import read_model
from optroute.workload.reference import write_references
from optroute.workload.shapes.formulas import worked_out
from optroute.workload.shapes.resolve import read_shapes
from tests.support.models import write_model


def decoder(path, past="past", total="past + new"):
    graph = f"""g (float[1, new] x, float[1, "{past}"] cache, float[1, "{total}"] mask) => (float[1, n] present) {{
        all = Concat<axis = 1>(cache, x)
        present = Mul(all, mask)
    }}"""
    return write_model(path, graph)


def save_steps(folder, *steps):
    folder.mkdir()
    for number, (new, past) in enumerate(steps):
        np.savez(folder / f"{number}.npz", x=np.ones((1, new)), cache=np.ones((1, past)), mask=np.ones((1, past + new)))
    return folder


def lengths(shapes):
    return tuple(shape[1] for shape in shapes.values())


@pytest.mark.parametrize(
    ("given", "smallest", "largest"),
    [
        ({}, (1, 0, 1), (8, 20, 28)),
        ({"max_shapes": "past=64"}, (1, 0, 1), (8, 64, 72)),
        ({"max_shapes": "x:1x16,cache:1x64"}, (1, 0, 1), (16, 64, 80)),
        ({"max_shapes": "x:1x16,cache:1x64,mask:1x80"}, (1, 0, 1), (16, 64, 80)),
        ({"shapes": ["new=8,past=0@1", "x:1x1,cache:1x20@9"]}, (1, 0, 1), (8, 20, 28)),
    ],
)
def test_a_mix_of_prefill_and_decode_is_checked_at_both_ends_and_between(
    workload_of, tmp_path, given, smallest, largest
):
    workload = workload_of(decoder(tmp_path / "m.onnx"), inputs=save_steps(tmp_path / "s", (8, 0), (1, 20)), **given)
    assert {lengths(served.shapes) for served in workload.traffic} == {(8, 0, 8), (1, 20, 21)}
    assert (lengths(workload.smallest), lengths(workload.largest)) == (smallest, largest)
    references = write_references(workload)
    assert (references.unusable, references.lacking) == ([], [])
    made = {lengths(case.shapes) for case in workload.cases if case.role == "range"}
    assert {smallest, largest, (1, largest[1], largest[1] + 1)} - {(1, 20, 21)} < made


def test_a_formula_that_a_sample_contradicts_is_only_a_name(workload_of, tmp_path):
    model, samples = decoder(tmp_path / "m.onnx", total="past + 1"), save_steps(tmp_path / "s", (8, 0), (1, 4))
    workload = workload_of(model, inputs=samples, min_shapes="mask:1x1", max_shapes="mask:1x12")
    assert (lengths(workload.smallest), lengths(workload.largest)) == ((1, 0, 1), (8, 4, 12))
    assert not workload.model.original


def test_a_formula_that_subtracts_gives_no_shape_outside_the_range(workload_of, tmp_path):
    model = decoder(tmp_path / "m.onnx", past="total - new", total="total")
    workload = workload_of(model, shapes="new=4,total=14", min_shapes="new=1,total=11", max_shapes="new=9,total=19")
    assert {lengths(case.shapes)[1] for case in workload.cases} == {10}


@pytest.mark.parametrize(("settings", "mask"), [({}, 28), ({"max_shapes": "mask:1x21"}, 21)])
def test_an_end_that_an_earlier_release_chose_without_the_sum_gets_it(tmp_path, settings, mask):
    model = read_model(decoder(tmp_path / "m.onnx"))
    steps = [read_shapes(model, text) for text in ("new=8,past=0", "new=1,past=20")]
    workload = WorkloadInfo.model_construct(
        model=ModelInfo.model_construct(inputs={s.name: TensorInfo(type=s.dtype, dims=s.dims) for s in model.inputs}),
        traffic=[ServedShape(label="", shapes=shapes, weight=0.5) for shapes in steps],
        range={"min": steps[0], "max": read_shapes(model, "x:1x8,cache:1x20,mask:1x21")},
    )
    earlier = EarlierStudy(tmp_path, "onnxruntime", Settings.read(settings), Context(workload=workload), None)
    assert earlier.shapes_of_samples()["max_shapes"] == f"x:1x8,cache:1x20,mask:1x{mask}"


def test_a_changed_term_changes_the_sum_of_a_favoured_shape(tmp_path):
    model = read_model(decoder(tmp_path / "m.onnx"))
    assert lengths(read_shapes(model, "past=30", read_shapes(model, "new=2,past=5"))) == (2, 30, 32)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *(("a + b", 7), ("2*a+1", 15), ("(a + 1)//2", 4), ("max(a, 9)", 9), ("b", None), ("a + c", None)),
        *(("a/2", None), ("b - a", None), ("a % b", None), ("a size", None), ("a**9**9**9", None)),
        ("__import__('os').abort() + a", None),
    ],
)
def test_a_name_is_worked_out_only_to_a_size(name, size):
    assert worked_out(name, {"a": 7, "b": 0}) == size


@given(st.lists(st.sampled_from([*"ab01+-*/%(), .", "//", "max(", "floor(", "sqrt(", "Mod("]), max_size=8))
def test_any_name_gives_a_size_or_none(parts):
    size = worked_out("a+" + "".join(parts), {"a": 7, "b": 0})
    assert size is None or size >= 0
