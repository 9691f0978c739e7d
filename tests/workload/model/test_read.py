import os

import onnx
import pytest

from optroute.errors import InputError
from optroute.workload.model.read import read_model
from tests.support import models

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.fixture
def external(tmp_path):
    return models.odd(tmp_path / "m.onnx")


def test_external_weights_are_hashed_with_the_model(external, tmp_path):
    before = read_model(external)
    (weights,) = before.weights
    weights.write_bytes(weights.read_bytes()[::-1])
    assert read_model(external).sha256 != before.sha256


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "weights.bin of m.onnx is missing"),
        (lambda file: os.truncate(file, 100), "cut off: it has 100 bytes of 1,280"),
        (lambda file: file.write_text(LFS_POINTER), "weights.bin is a Git LFS pointer"),
    ],
)
def test_a_damaged_weight_file_is_refused(external, tmp_path, damage, message):
    damage(tmp_path / "weights.bin")
    with pytest.raises(InputError, match=message):
        read_model(external)


def test_weights_outside_the_models_folder_are_refused(external):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(external)


def test_a_model_cut_off_anywhere_is_refused(tmp_path):
    model = models.branches(tmp_path / "m.onnx")
    whole = model.read_bytes()
    for size in range(len(whole)):
        model.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"not a whole ONNX model: its {size} bytes"):
            read_model(model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: None, "is missing"),
        (lambda file: file.mkdir(), "is a folder"),
        (os.mkfifo, "is a pipe"),
        (lambda file: file.write_text(LFS_POINTER), "git lfs pull"),
        (lambda file: (file.touch(), os.truncate(file, 3 * 2**30)), "3 GiB, over the limit of 2 GiB.*external data"),
        (lambda file: models.write_model(file, "g (string[1] x) => (string[1] y) { y = Identity(x) }"), "'x'.*text"),
    ],
)
def test_what_is_no_usable_model_is_refused(tmp_path, make, message):
    make(tmp_path / "m.onnx")
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", [b"Gather", b"keep", b"weights.bin"])
def test_a_name_that_is_not_text_is_refused(external, name):
    external.write_bytes(external.read_bytes().replace(name, b"\xff" + name[1:]))
    with pytest.raises(InputError, match="not UTF-8"):
        read_model(external)


def test_operators_are_found_inside_branches(tmp_path):
    assert read_model(models.branches(tmp_path / "m.onnx")).operators == {"If", "Neg", "Relu"}


def test_a_variant_must_fit_the_model(workload_of, tmp_path, encoder):
    model = models.perceptron(tmp_path / "m.onnx", "n")
    for variant, message in [
        (encoder, r"inputs ids \(int64\), mask \(int64\), and the model has x \(float32\)"),
        (models.half(tmp_path / "fixed.onnx"), "takes 'x' as 4x32, and must accept 8x32"),
        (model, "is the model itself"),
    ]:
        with pytest.raises(InputError, match=message):
            workload_of(model, shapes="8x32", variant=variant)
