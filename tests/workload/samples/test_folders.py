"""Folders that hold more than samples, and arrays that hold more than one."""

import json
import re

import numpy as np
import pytest

from optroute.errors import InputError
from optroute.workload import tensors
from optroute.workload.samples import folder, given
from tests.support import models


def values(workload, name, part="inputs"):
    """The first value of a tensor in each sample that the user gave."""
    cases = (case for case in workload.cases if case.role != "range")
    return [tensors.load(getattr(case, part))[name].flat[0] for case in cases]


def rows(count, *shape):
    """Each row holds its own number."""
    return np.arange(count, dtype=np.float32).reshape(count, *[1] * len(shape)) * np.ones(shape, np.float32)


@pytest.fixture
def save(tmp_path):
    def save(pattern, first, shape=(1, 4), numbers=range(3)):
        for number in numbers:
            file = tmp_path / "data" / pattern.format(number)
            file.parent.mkdir(parents=True, exist_ok=True)
            array = np.full(shape, first + number, np.float32)
            np.save(file, array) if file.suffix == ".npy" else array.tofile(file)

    return save


@pytest.fixture
def relu(tmp_path):
    """Its output has the shape of its input, so only names tell their files apart."""
    return models.write_model(tmp_path / "relu.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }")


@pytest.fixture
def fusion(tmp_path):
    graph = "g (float[n, 4] camera, float[n, 4] lidar_output) => (float[n, 4] y) { y = Add(camera, lidar_output) }"
    return models.write_model(tmp_path / "fusion.onnx", graph)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("input_{}.npy", "golden_{}.npy"),
        ("sample{}.npy", "sample{}_expected.npy"),
        ("x_{}.bin", "y_{}.bin"),
        ("inputs/{}.npy", "labels/{}.npy"),
        ("case{}/in.npy", "case{}/ref.npy"),
        ("Input-{}.npy", "GoldenOutput-{}.npy"),
    ],
)
def test_outputs_beside_the_inputs_are_skipped_or_serve_as_references(workload_of, relu, save, inputs, outputs):
    save(inputs, 0), save(outputs, 10)
    alone, checked = workload_of(relu, inputs="data"), workload_of(relu, inputs="data", references="data")
    assert values(alone, "x") == values(checked, "x") == [0, 1, 2]
    assert values(checked, "y", "reference") == [10, 11, 12]
    assert alone.summary[0].startswith("Read 3 samples from 3 files")
    assert alone.notes[0].startswith("Skipped 3 files")
    assert not any("Skipped" in note for note in checked.notes)


def test_an_input_may_have_output_in_its_name(workload_of, fusion, save):
    save("camera_{}.npy", 0), save("lidar_output_{}.npy", 10), save("output_{}.npy", 20), save("notes.txt", 0)
    workload = workload_of(fusion, inputs="data")
    assert (values(workload, "camera"), values(workload, "lidar_output")) == ([0, 1, 2], [10, 11, 12])
    assert "lidar_output_0.npy and 2 more as 'lidar_output'" in workload.summary[0]
    assert all(name in workload.notes[0] for name in ("Skipped 4 files", "output_0.npy", "notes.txt"))


def test_the_only_files_are_inputs_although_they_were_an_earlier_models_outputs(workload_of, relu, save):
    save("lidar_output_{}.npy", 0)
    assert values(workload_of(relu, inputs="data"), "x") == [0, 1, 2]


@pytest.mark.parametrize(("one", "other"), [("input", "lidar_output"), ("noisy", "clean"), ("input", "answer")])
def test_doubt_is_refused_and_a_pattern_settles_it(workload_of, relu, save, one, other):
    save(f"{one}_{{}}.npy", 0), save(f"{other}_{{}}.npy", 10)
    with pytest.raises(InputError, match=rf"--inputs '.*{one}_\*.npy'"):
        workload_of(relu, inputs="data")
    assert values(workload_of(relu, inputs=f"data/{other}_*.npy"), "x") == [10, 11, 12]


def save_named(folder, pattern, first, names=("cat", "cat_left", "dog")):
    for number, name in enumerate(names):
        (file := folder / "data" / pattern.format(name)).parent.mkdir(parents=True, exist_ok=True)
        np.save(file, np.full((1, 4), first + number, np.float32))


@pytest.mark.parametrize("pattern", ["{}_KIND.npy", "KIND/{}.npy"])
def test_doubt_is_refused_where_samples_have_names_for_numbers(workload_of, relu, tmp_path, pattern):
    noisy = pattern.replace("KIND", "noisy")
    save_named(tmp_path, noisy, 0)
    assert len(values(workload_of(relu, inputs="data"), "x")) == 3
    save_named(tmp_path, pattern.replace("KIND", "clean"), 10)
    with pytest.raises(InputError, match=re.escape(f"data/{noisy.format('*')}'")):
        workload_of(relu, inputs="data")


def test_a_pattern_that_would_take_both_kinds_is_not_offered(workload_of, relu, save):
    save("{}.npy", 0), save("{}_logits.npy", 10)
    with pytest.raises(InputError, match="a folder of their own"):
        workload_of(relu, inputs="data")


def test_references_pair_with_the_samples_of_their_names(workload_of, relu, tmp_path):
    save_named(tmp_path, "a/{}_input.npy", 0), save_named(tmp_path, "b/{}_output.npy", 10)
    workload = workload_of(relu, inputs="data/a", references="data/b")
    assert (values(workload, "x"), values(workload, "y", "reference")) == ([0, 1, 2], [10, 11, 12])
    (tmp_path / "data/b/dog_output.npy").rename(tmp_path / "data/b/ant_output.npy")
    with pytest.raises(InputError, match=r"ant_output\.npy would be the reference for .*cat_input\.npy"):
        workload_of(relu, inputs="data/a", references="data/b")


def test_shapes_settle_what_names_do_not(workload_of, relu, save):
    save("image_{}.npy", 0), save("answer_{}.npy", 10, shape=(1, 7))
    workload = workload_of(relu, inputs="data")
    assert values(workload, "x") == [0, 1, 2]
    assert "answer_0.npy and 2 more (not shaped like 'x')" in workload.notes[0]


@pytest.mark.parametrize(("numbers", "message"), [((0, 1), "gives 3 samples"), ((0, 2, 3), "misnumbered")])
def test_a_missing_reference_does_not_shift_the_others(workload_of, relu, save, numbers, message):
    save("input_{}.npy", 0), save("golden_{}.npy", 10, numbers=numbers)
    with pytest.raises(InputError, match=message):
        workload_of(relu, inputs="data", references="data")


@pytest.mark.parametrize(
    ("stack", "shapes", "firsts"),
    [
        (rows(12, 4), "x:1x4", range(12)),
        (rows(12, 1, 4), "x:1x4", range(12)),
        (rows(12, 2, 4), [], range(12)),
        (rows(12, 4), "x:4x4", [0, 4, 8]),
        (rows(12, 4), "x:5x4", [0, 5]),
        (rows(12, 4), [], [0]),
    ],
)
def test_a_stack_is_as_many_samples_as_it_holds(workload_of, relu, tmp_path, stack, shapes, firsts):
    np.save(tmp_path / "x.npy", stack)
    np.savez(tmp_path / "out.npz", y=stack + 100)
    workload = workload_of(relu, inputs="x.npy", references="out.npz", shapes=shapes)
    assert values(workload, "x") == list(firsts)
    assert values(workload, "y", "reference") == [first + 100 for first in firsts]
    assert workload.summary[0].startswith(f"Read {len(firsts)} sample")
    assert any("2 rows at the end" in note for note in workload.notes) == (shapes == "x:5x4")


def test_a_batch_within_the_range_is_one_sample(workload_of, relu, tmp_path):
    np.save(tmp_path / "x.npy", rows(12, 4))
    assert values(workload_of(relu, inputs="x.npy", shapes="1x4", max_shapes="16x4"), "x") == [0]


def test_stacks_of_different_lengths_are_refused(workload_of, fusion, tmp_path):
    np.savez(tmp_path / "s.npz", camera=rows(12, 4), lidar_output=rows(11, 4))
    with pytest.raises(InputError, match="12 of 'camera', 11 of 'lidar_output'"):
        workload_of(fusion, inputs="s.npz", shapes="1x4")


@pytest.mark.parametrize(
    "document",
    [
        {"x": [[7, 1, 2, 3]]},
        [{"x": [[7, 1, 2, 3]]}],
        {"data": [{"x": {"content": [7, 1, 2, 3], "shape": [1, 4]}}]},
        [{"name": "x", "dimensions": "1x4", "values": [7, 1, 2, 3]}],
    ],
)
def test_json_of_plain_lists_of_perf_analyzer_and_of_trtexec(workload_of, relu, tmp_path, document):
    (tmp_path / "s.json").write_text(json.dumps(document))
    assert values(workload_of(relu, inputs="s.json"), "x") == [7]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("data", "over 2 sample files"),
        ("x.npy", "over 2 samples"),
        ("many.json", "100,001 samples, over the limit"),
        ("text.json", "'x' holds text"),
        ("deep.json", "nests too deeply"),
        ("ragged.json", "equal lengths"),
    ],
)
def test_input_past_a_limit_or_not_of_numbers_is_refused(
    workload_of, relu, save, tmp_path, monkeypatch, source, message
):
    monkeypatch.setattr(folder, "MOST_FILES", 2), monkeypatch.setattr(given, "MOST_SAMPLES", 2)
    save("{}.npy", 0), np.save(tmp_path / "x.npy", rows(3, 4))
    (tmp_path / "many.json").write_text(json.dumps([{"x": 1}] * 100_001))
    (tmp_path / "text.json").write_text('{"x": [["1", "2", "3", "4"]]}')
    (tmp_path / "deep.json").write_text("[" * 100_000)
    (tmp_path / "ragged.json").write_text('{"x": [[1, 2, 3, 4], [1]]}')
    with pytest.raises(InputError, match=message):
        workload_of(relu, inputs=source, shapes="1x4")
