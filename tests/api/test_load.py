import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import optroute
from optroute import load
from tests.support import models
from tests.support.program import ROOT

QUICK = {"trials": 1, "duration": "10ms", "warm_up": "1ms"}
RANGE = {"shapes": "8x16", "min_shapes": "1x4", "max_shapes": "16x32"}


def sample(batch, tokens):
    rng = np.random.default_rng(batch)
    return {"ids": rng.integers(0, 50, (batch, tokens)), "mask": rng.integers(0, 2, (batch, tokens))}


def check(tuned, model, inputs):
    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    np.testing.assert_allclose(tuned(inputs)["hidden"], expected, rtol=1e-5)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load") / "study"
    folder.mkdir()
    optroute.tune(models.encoder(folder / "m.onnx"), folder, backend="onnxruntime", **QUICK, **RANGE)
    return folder


@pytest.fixture
def best(study, tmp_path):
    return shutil.copytree(study / "best", tmp_path / "shipped")


def test_the_result_runs_over_its_range_from_a_copy_of_best(study, best):
    with load(best) as tuned:
        for shape in ((1, 4), (8, 16), (16, 32)):
            check(tuned, study / "m.onnx", sample(*shape))
    with pytest.raises(optroute.InputError, match="closed"):
        tuned(sample(1, 4))


def test_inputs_go_by_name_in_order_or_in_a_mapping(study):
    tuned, inputs = load(str(study)), sample(2, 5)
    ids, mask = inputs.values()
    for outputs in (tuned(**inputs), tuned(ids.tolist(), mask.astype(bool)), tuned(ids.astype(np.int32), mask=mask)):
        np.testing.assert_equal(outputs, tuned(inputs))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"idz": [[1]], "mask": [[1]]}, "Did you mean 'ids'"),
        ({"ids": [[1]]}, "'mask' is missing"),
        ({"ids": [1], "mask": [1]}, "batch x tokens in the model, not 1"),
        ({"ids": [[1.5]], "mask": [[1]]}, "float64, and the model wants int64"),
    ],
)
def test_wrong_inputs_are_refused(study, inputs, message):
    with pytest.raises(optroute.InputError, match=message):
        load(study)(inputs)


def test_the_session_has_the_settings_of_the_record(best, monkeypatch):
    record, seen = json.loads((best / "record.json").read_text(encoding="utf-8")), []
    record["winner"]["build"]["details"]["session"]["intra_op_num_threads"] = 3
    (best / "record.json").write_text(json.dumps(record))
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: seen.append(real(*a, **k)) or seen[0])
    load(best)
    assert seen[0].get_session_options().intra_op_num_threads == 3


def test_only_the_file_that_was_timed_is_loaded(best):
    models.perceptron(best / "model.onnx")
    with pytest.raises(optroute.InputError, match="not the file that was checked and timed"):
        load(best)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(optroute.InputError, match="no delivered result"):
        load(tmp_path)
    optroute.minimize(
        lambda route: route["k"], optroute.Space([optroute.Knob("k", [1, 2])]), trials=2, study=tmp_path, confirm=True
    )
    with pytest.raises(optroute.InputError, match="did not tune a model"):
        load(tmp_path)


def example(name):
    return runpy.run_path(ROOT / "docs" / "examples" / f"{name}.py")["run"]


def test_plain_onnxruntime_gives_the_same(study):
    outputs = example("plain_onnxruntime")(study / "best", sample(2, 5))
    np.testing.assert_equal(outputs, load(study)(sample(2, 5)))


@pytest.mark.gpu
def test_an_engine_serves_each_shape_from_its_profile_as_plain_tensorrt_does(tmp_path):
    model, pin = models.encoder(tmp_path / "m.onnx"), {"profile:exact:8x16": True}
    optroute.tune(model, tmp_path / "study", backend="tensorrt", profiles=2, pin=pin, **QUICK, **RANGE)
    with load(tmp_path / "study") as tuned, ThreadPoolExecutor(1) as other_thread:
        assert tuned.record["deploy"]["profile_of_shape"] == {"8x16": 1}
        for shape in ((8, 16), (1, 4), (8, 16), (16, 32)):
            check(tuned, model, sample(*shape))
        other_thread.submit(check, tuned, model, sample(3, 7)).result()
        with pytest.raises(optroute.InputError, match="accepts 1x4 to 16x32"):
            tuned(sample(17, 4))
        for inputs in (sample(8, 16), sample(3, 7)):
            outputs = example("plain_tensorrt")(tmp_path / "study" / "best", inputs)
            np.testing.assert_equal(outputs, tuned(inputs))
