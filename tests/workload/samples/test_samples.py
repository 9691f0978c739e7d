import base64
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from optroute.errors import InputError
from optroute.workers.steps import within
from optroute.workload import tensors
from optroute.workload.assemble import Sources, assemble
from optroute.workload.tensors import converted
from tests.support import models

POLYGRAPHY = Path(__file__).parent / "polygraphy"
SAMPLES = [{"ids": np.arange(6).reshape(2, 3) + n, "mask": np.ones((2, 3), np.int64)} for n in range(11)]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def given_cases(workload):
    return [case for case in workload.cases if case.role != "range"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        np.savez(path, **content)
    elif path.suffix == ".pb":
        onnx.save_tensor(numpy_helper.from_array(content), path)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        content.tofile(path)
    return path


@pytest.mark.parametrize(
    "layout", ["{n}/{name}.npy", "{name}_{n}.npy", "{n}-{name}.bin", "test_data_set_{n}/input_{position}.pb", "{n}.npz"]
)
def test_a_folder_gives_its_samples_in_order(workload_of, encoder, tmp_path, layout):
    for n, sample in enumerate(SAMPLES):
        for position, (name, tensor) in enumerate(sample.items()):
            file = tmp_path / "s" / layout.format(n=n, name=name, position=position)
            write(file, sample if layout.endswith("npz") else tensor)
    for stray in ("README.md", ".DS_Store", "._0.npz", "manifest.json"):
        (tmp_path / "s" / stray).write_text("{}")
    cases = given_cases(workload_of(encoder, inputs="s", shapes="2x3"))
    np.testing.assert_equal([tensors.load(case.inputs) for case in cases], SAMPLES)
    assert [case.role for case in cases] == ["search"] * 8 + ["held-out"] * 3


@pytest.mark.parametrize(
    "inputs",
    [
        ["ids.npy", "mask.npy"],
        "ids:a.data,mask:mask.npy",
        "'ids':a.data,'mask':mask.npy",
        {"ids": "a.data", "mask": "mask.npy"},
    ],
)
def test_one_sample_may_come_in_a_file_for_each_tensor(workload_of, encoder, tmp_path, inputs):
    for file, name in {"ids.npy": "ids", "mask.npy": "mask", "a.data": "ids"}.items():
        write(tmp_path / file, SAMPLES[0][name])
    (case,) = workload_of(encoder, inputs=inputs, shapes="2x3").cases
    np.testing.assert_equal(tensors.load(case.inputs), SAMPLES[0])


def test_raw_files_of_odd_names_take_their_shape_from_their_size(workload_of, tmp_path):
    x = np.ones((3, 16), np.float16)
    sample = {"serving/x:0": x, "rows,cols": np.arange(3), "keep": x > 0, "scale": np.array(2, np.float32)}
    pairs = [f"{name}:{write(tmp_path / f'{n}.raw', tensor)}" for n, (name, tensor) in enumerate(sample.items())]
    (case,) = workload_of(
        models.odd(tmp_path / "m.onnx"), inputs=",".join(pairs).replace("rows,cols", "'rows,cols'")
    ).cases
    np.testing.assert_equal(tensors.load(case.inputs), sample)


@pytest.mark.parametrize("output", ["output_0.pb", "hidden.npy", "hidden.raw"])
def test_references_may_lie_beside_their_samples(workload_of, encoder, tmp_path, output):
    hidden = np.random.default_rng(0).random((2, 3, 8), np.float32)
    for name, tensor in {"input_0.pb": SAMPLES[0]["ids"], "input_1.pb": SAMPLES[0]["mask"], output: hidden}.items():
        write(tmp_path / "data" / "test_data_set_0" / name, tensor)
    (case,) = workload_of(encoder, inputs="data", references="data").cases
    np.testing.assert_equal(tensors.load(case.reference), {"hidden": hidden})


def test_a_raw_reference_whose_dimensions_have_names_of_their_own_follows_the_input(workload_of, tmp_path):
    model = models.write_model(tmp_path / "m.onnx", "g (float[n, t] x) => (float[a, b] y) { y = Relu(x) }")
    for name, shape in {"x.raw": (2, 3), "y.raw": (2, 3), "other.raw": (5,)}.items():
        write(tmp_path / name, np.ones(shape, np.float32))
    (case,) = workload_of(model, shapes="2x3", inputs="x.raw", references="y.raw").cases
    assert tensors.load(case.reference)["y"].shape == (2, 3)
    with pytest.raises(InputError, match="does not say its shape"):
        workload_of(model, shapes="2x3", inputs="x.raw", references="other.raw")


@pytest.mark.parametrize("suffix", [".json", ""])
def test_files_that_polygraphy_wrote_are_read(workload_of, encoder, suffix):
    cases = workload_of(
        encoder, inputs=POLYGRAPHY / f"inputs{suffix}", references=POLYGRAPHY / f"outputs{suffix}"
    ).cases
    table = numpy_helper.to_array(onnx.load(encoder).graph.initializer[-1])
    assert len(cases) == 2
    for case in cases:
        np.testing.assert_array_equal(tensors.load(case.reference)["hidden"], table[tensors.load(case.inputs)["ids"]])


def test_an_array_without_a_name_is_for_the_only_input(workload_of, model, tmp_path):
    x = np.asfortranarray(np.random.default_rng(0).random((4, 32))).astype(">f8")
    np.savez(tmp_path / "a.npz", x)
    for case in workload_of(model, inputs=["a.npz", write(tmp_path / "cat photo.npy", x)]).cases:
        np.testing.assert_array_equal(tensors.load(case.inputs)["x"], x.astype(np.float32), strict=True)


@pytest.mark.parametrize(("inputs", "references"), [("s/in.npz", "s/out.npz"), ("s", "s")])
def test_each_array_without_a_name_is_a_sample(workload_of, model, tmp_path, inputs, references):
    (tmp_path / "s").mkdir()
    np.savez("s/in.npz", *(np.full((4, 32), n) for n in range(11)), labels=np.arange(11))
    np.savez("s/out.npz", *(np.full((4, 16), -n) for n in range(11)))
    workload = workload_of(model, inputs=inputs, references=references)
    pairs = [(tensors.load(case.inputs)["x"][0, 0], tensors.load(case.reference)["y"][0, 0]) for case in workload.cases]
    assert pairs == [(n, -n) for n in range(11)]
    assert "no input or output of the model: 'labels'" in "".join(workload.notes)
    assert "Every array without a name was read as the input 'x'" in "".join(workload.notes)


def test_arrays_without_names_are_refused_where_they_are_not_all_samples(workload_of, model, encoder):
    for labels, described in (np.ones(32), "float64 32"), (np.ones((4, 32), np.uint8), "uint8 4x32"):
        np.savez("a.npz", np.ones((4, 32)), labels)
        with pytest.raises(InputError, match=f"arr_1 is {described}, so they are not both samples"):
            workload_of(model, inputs="a.npz")
    with pytest.raises(InputError, match="no names, and the model has several inputs"):
        workload_of(encoder, inputs="a.npz")


def test_bf16_survives_numpys_files(workload_of, tmp_path):
    x = np.full((4, 32), 1.5, ml_dtypes.bfloat16)
    (case,) = workload_of(models.bfloat16(tmp_path / "m.onnx"), inputs=write(tmp_path / "x.npz", {"x": x})).cases
    np.testing.assert_array_equal(tensors.load(case.inputs)["x"], x, strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.1, -np.inf], "float32"),
        ([0.1], "bfloat16"),
        ([3.0], "int64"),
        ([7], "int8"),
        ([0, 1], "bool"),
        ([255], "float16"),
    ],
)
def test_a_type_is_converted_where_no_meaning_is_lost(values, dtype):
    result = converted(np.array(values), dtype, "x")
    assert result.dtype.name == dtype
    np.testing.assert_allclose(result.astype(float), values, rtol=0.01)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *(
            ([0.5], "int64"),
            ([np.nan], "int64"),
            ([2**40], "int32"),
            ([-1], "uint64"),
            ([2], "bool"),
            ([1e9], "float16"),
        ),
        *(([2**24 + 1], "float32"), ([1j], "float32"), (["1"], "int64"), (np.ones(1, np.uint16), "bfloat16")),
    ],
)
def test_a_conversion_that_loses_meaning_is_refused(values, dtype):
    held = np.array(values).dtype.name.replace("str32", "text")
    with pytest.raises(InputError, match=f"'x' holds {held}, and the model wants {dtype}"):
        converted(np.array(values), dtype, "x")


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"idz": [[1]], "mask": [[1]]}, "no input 'idz'. Did you mean 'ids'"),
        ({"ids": [[1]]}, r"'mask' is missing \(found: ids\)"),
        ({"ids": [1], "mask": [1]}, "'ids' is 1, and the model's is batch x tokens"),
        ({"ids": [[1, 2]], "mask": [[1, 1, 1]]}, "'tokens' is 2 in 'ids' but 3 in 'mask'"),
        ({"ids": np.ones((0, 2)), "mask": np.ones((0, 2))}, "every input is empty"),
    ],
)
def test_a_sample_that_does_not_fit_is_refused(workload_of, encoder, tmp_path, sample, message):
    with pytest.raises(InputError, match=rf"bad\.npz: .*{message}"):
        workload_of(encoder, inputs=write(tmp_path / "bad.npz", sample))


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.pb", "x.raw"])
def test_a_file_cut_off_anywhere_or_an_lfs_pointer_is_refused(workload_of, model, tmp_path, name):
    x = np.ones((4, 32), np.float32)
    file = write(tmp_path / name, {"x": x} if name == "x.npz" else x)
    whole = file.read_bytes()
    for size in (0, 3, 20, 100, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(InputError, match=rf"{name}.* {size} bytes"):
            workload_of(model, inputs=file)
    file.write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match="Git LFS pointer"):
        workload_of(model, inputs=file)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ('[{"x": [1]},\n]', r"line \d.*no comma before a closing bracket"),
        ('// Samples\n[{"x": [1]}]', "line 1, column 1.*no comments"),
        ('{"x": [1]}\n{"x": [2]}', "line 2, column 1.*one whole list or object"),
    ],
)
def test_json_as_people_type_it_is_refused_with_the_cause(workload_of, model, text, cause):
    Path("x.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        workload_of(model, inputs="x.json")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.json", "plain.npy", "x.pkl"])
def test_nothing_is_unpickled(workload_of, model, tmp_path, name):
    objects, buffer = np.array([Trap()]), io.BytesIO()
    np.savez("x.npz", x=objects)
    np.save("x.npy", objects)
    np.save(buffer, objects)
    Path("x.json").write_text(json.dumps([{"x": {"array": base64.b64encode(buffer.getvalue()).decode()}}]))
    for plain in ("plain.npy", "x.pkl"):
        Path(plain).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=name):
        workload_of(model, inputs=name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": "nowhere.npz"}, "nowhere.npz is missing"),
        ({"inputs": "empty"}, "holds no input files"),
        ({"references": "y.npy"}, "Give those with --inputs"),
        ({"inputs": ["x.npy", "x.npy"], "references": "y.npy"}, "2 samples and --references gives 1"),
        ({"inputs": "x.npy", "references": "x.npy"}, "'y' is 4x32, and the model's is 4x16"),
        ({"inputs": "x:wide.raw"}, "has 1,024 bytes, and 'x' as 4x32 of float32 takes 512"),
        ({"inputs": "z:wide.raw"}, "no input 'z'"),
        ({"inputs": "x:x.npy,x:x.npy"}, "two files"),
    ],
)
def test_sources_that_do_not_add_up_are_refused(workload_of, model, tmp_path, given, message):
    for name, shape in {"x.npy": (4, 32), "y.npy": (4, 16), "wide.raw": (4, 32)}.items():
        write(tmp_path / name, np.ones(shape))
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        workload_of(model, **given)


@pytest.mark.parametrize("source", ["s", "s/*.npz"])
def test_reading_stops_at_the_deadline_wherever_it_has_got_to(encoder, tmp_path, source):
    for n, sample in enumerate(SAMPLES):
        write(tmp_path / f"s/{n}.npz", sample)
    (scratch := tmp_path / "scratch").mkdir()
    settings, copies = settings_for(encoder, {"inputs": tmp_path / source}), []
    with within(-60), pytest.raises(InputError, match="ran out while reading"):
        prepare_workload(settings, scratch)
    assemble(Sources(encoder, inputs=settings.inputs), scratch, lambda: copies.append(len(list(scratch.iterdir()))))
    assert set(copies) == set(range(len(SAMPLES) + 1))
    assert min(copies.count(0), copies.count(len(SAMPLES))) >= len(SAMPLES)  # Listing and hashing ask too.


CAPPED = """
import pathlib, resource, sys, psutil
from optroute.workload.model.read import read_model
from optroute.workload.samples import formats

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 48 * 2**20,) * 2)
readers = formats.read_npy, formats.read_npy, formats.read_npz, formats.read_tensor_proto, read_model
for read, file in zip(readers, sys.argv[1:]):
    try:
        read(pathlib.Path(file))
    except Exception as error:
        print(isinstance(error, MemoryError))
"""


def test_a_whole_file_is_not_called_damaged_for_lack_of_memory(tmp_path):
    large, half = np.zeros(2**26, np.uint8), np.zeros(2**25, np.uint8)  # Protobuf holds the file and its copy.
    files = [tmp_path / name for name in ("cut.npy", "x.npy", "x.npz", "x.pb", "m.onnx")]
    for file, content in zip(files, (large, large, {"x": large}, half), strict=False):
        write(file, content)
    os.truncate(files[0], 1000)
    models.write_model(files[-1], "g (uint8[1] x) => (uint8[n] y) { y = Add(x, w) }", w=half)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *files], text=True)
    assert printed.split() == ["False", "True", "True", "True", "True"]
