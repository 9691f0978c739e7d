"""Samples and labels from the user's own code."""

import runpy
import sys
from collections import UserDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from optroute.errors import InputError
from optroute.workload import tensors
from optroute.workload.samples.labels import load_labels
from tests.support import models
from tests.support.in_process import without_workers

X = np.ones((2, 32), np.float32)


class Tensor:
    """Like PyTorch's when it has gradients."""

    def __init__(self, array, is_attached=True):
        self.array, self.dtype, self.is_attached = array, array.dtype, is_attached

    def detach(self):
        return Tensor(self.array, is_attached=False)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.is_attached:
            raise RuntimeError("It requires grad.")
        return self.array


@pytest.fixture
def model(tmp_path):
    return models.perceptron(tmp_path / "model.onnx", batch="n")


def test_a_file_runs_in_a_worker_with_its_neighbours_and_the_users_folder(workload_of, model, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "neighbour.py").write_text("import numpy as np\ndef read(): return np.load('x.npy')")
    (tmp_path / "code" / "data.py").write_text("import neighbour\ndef samples():\n    yield neighbour.read(), [3, 4]")
    np.save(tmp_path / "x.npy", X)
    workload = workload_of(model, inputs="code/data.py:samples")
    assert "neighbour" not in sys.modules
    assert (workload.cases[0].rows, load_labels(workload.cases).tolist()) == (2, [3, 4])
    in_python = workload_of(model, inputs=[(X, [3, 4])])
    for side in ("inputs", "labels"):
        assert workload.provenance[side][0]["sha256"] == in_python.provenance[side][0]["sha256"]


@pytest.mark.parametrize(
    "inputs", [X, {"x": X}, [X], [[Tensor(X)]], lambda: [{"x": X.tolist(), "text": ["a", "b"]}], iter([X.astype(int)])]
)
def test_the_forms_of_a_sample(workload_of, model, inputs):
    workload = workload_of(model, inputs=inputs)
    assert np.array_equal(tensors.load(workload.cases[0].inputs)["x"], X)
    assert (workload.provenance["labels"], load_labels(workload.cases)) == ([], [])


def test_a_collators_batch_has_its_labels_in_a_key(workload_of, encoder):
    ids = Tensor(np.ones((2, 5), np.int32))
    workload = workload_of(encoder, inputs=[UserDict(ids=ids, mask=ids, types=ids, labels=Tensor(np.arange(2)))])
    assert load_labels(workload.cases).tolist() == [0, 1]
    assert "'types'" in workload.notes[0]


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        (("a b", "c"), ["d", "e"], ["a b", "c", "d", "e"]),
        ([{"boxes": np.eye(1)}, {}], [[], None], [{"boxes": [[1.0]]}, {}, [], None]),
        (np.ones((2, 1)), np.zeros((2, 2)), [[1], [1], [0, 0], [0, 0]]),
    ],
)
def test_labels_of_any_kind_are_joined_in_order(workload_of, model, first, second, joined):
    labels = load_labels(workload_of(model, inputs=[(X, first), (2 * X, second)]).cases)
    assert [row.tolist() if isinstance(row, np.ndarray) else row for row in labels] == joined


def test_labels_follow_the_rows_of_a_stack_that_is_split(workload_of, model):
    stack = np.ones((5, 32))
    for given in ({"inputs": [(stack, range(5)), (X, [5, 6])]}, {"inputs": [stack, X], "labels": np.arange(7)}):
        assert load_labels(workload_of(model, shapes="2x32", **given).cases).tolist() == [0, 1, 2, 3, 5, 6]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": [(X, [1, 2])], "labels": [1, 2]}, "yields labels, and --labels gives them too"),
        ({"inputs": [(X, [1, 2]), X]}, "item 2: Only some of the samples have labels"),
        ({"inputs": [X, (X, [1, 2])]}, "item 2: Only some of the samples have labels"),
        ({"inputs": [(X, [1])]}, "1 label for 2 rows"),
        ({"inputs": [X], "labels": np.arange(3)}, "3 labels for 2 rows"),
        ({"inputs": [(X, [object(), 1])]}, "something that JSON cannot"),
        ({"labels": [1], "shapes": "1x32"}, "the samples they belong to are missing"),
        ({"inputs": iter([])}, "can be read only once"),
        ({"inputs": [{"x": [[1], [1, 2]]}]}, "padded to one length"),
        ({"inputs": ["data.py:samples", "a.npz"]}, "must be the only --inputs"),
        ({"inputs": "data.py:samples"}, "data.py is missing"),
    ],
)
def test_mistakes_are_named(workload_of, model, monkeypatch, given, message):
    without_workers(monkeypatch)
    with pytest.raises(InputError, match=message):
        workload_of(model, **given)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def samples():\n    yield {}['text']", "raised KeyError at line 2 of data.py, before item 1: 'text'"),
        ("def samples():\n    open('absent')", "at line 2 of data.py.*relative paths start in"),
        ("def samples():\n    yield from ()", r"\(line 1 of data.py\) yields nothing"),
        ("def samples():\n    pass", "returns a value of type NoneType"),
        ("def samples():\n    yield 'a text'", r"item 1 \(line 2 of data.py\): It is of type str. Yield a dict"),
        ("def samples(size):\n    pass", "called without arguments"),
        ("def sample():\n    pass", "Did you mean 'sample'"),
        ("\nimport absent_module", "No module named 'absent_module' at line 2 of data.py"),
    ],
)
def test_a_faulty_loader_is_named_with_its_line(workload_of, model, monkeypatch, code, message):
    without_workers(monkeypatch)
    Path("data.py").write_text(code)
    with pytest.raises(InputError, match=message):
        workload_of(model, inputs="data.py:samples")


def copied_loader(workload_of, model, inputs):
    with pytest.raises(InputError, match=r"--inputs loader\.py:samples") as refusal:
        workload_of(model, inputs=inputs)
    Path("loader.py").write_text(str(refusal.value).partition("\n\n")[2])
    return workload_of(model, inputs=runpy.run_path("loader.py")["samples"])


def test_the_loader_that_is_offered_for_images_works(workload_of, tmp_path):
    model = models.write_model(tmp_path / "m.onnx", "g (float[n,3,224,224] x) => (float[n,3,224,224] y) {y = Relu(x)}")
    Path("photos/cats").mkdir(parents=True)
    Image.new("L", (30, 20)).save("photos/cats/1.JPEG")
    assert copied_loader(workload_of, model, "photos").cases[0].shapes == {"x": (1, 3, 224, 224)}


def test_the_loader_that_is_offered_for_texts_works(workload_of, encoder, monkeypatch):
    def tokenizer(text, **_):
        return dict.fromkeys(("ids", "mask"), np.ones((1, len(text.split())), int))

    library = SimpleNamespace(AutoTokenizer=SimpleNamespace(from_pretrained=lambda _: tokenizer))
    monkeypatch.setitem(sys.modules, "transformers", library)
    Path("reviews.csv").write_text('text,label\n"good, very good",1\nbad,0\n')
    assert load_labels(copied_loader(workload_of, encoder, "reviews.csv").cases).tolist() == [1, 0]
