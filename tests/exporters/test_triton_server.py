"""Exports in a real Triton server, whose answers must be those of the delivered files."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.protobuf import text_format

import optroute
from tests.support import models, scripted_gpu, served_models
from tests.support.in_process import tuned, without_workers
from tests.support.triton import read_config
from tests.support.triton_server import INSTALLED, serving

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not (INSTALLED / "server").exists(), reason="needs a Triton server: scripts/install-triton"),
]
CLIENTS, REQUESTS = 8, 24


def tokens(rng, rows, length):
    return {"ids": rng.integers(50, size=(rows, length)), "mask": rng.integers(2, size=(rows, length))}


# Each model's study, whether the server may join its requests, and a request. Unjoined ones may exceed the tuned batch.
SERVED = {
    "static": ("perceptron", False, lambda rng: {"x": rng.random((4, 32), np.float32)}),
    "dynamic": ("encoder", False, lambda rng: tokens(rng, rng.integers(1, 40), rng.integers(4, 33))),
    "batched": ("encoder", True, lambda rng: tokens(rng, rng.integers(1, 4), 16)),
    "detection": ("detector", False, lambda rng: {"scores": rng.random((rng.integers(1, 5), 8), np.float32)}),
    "flat": ("lookup", False, lambda rng: {"year": rng.integers(2000, 2020, rng.integers(1, 5))}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The studies by their models' names, and `repository`."""
    folder = tmp_path_factory.mktemp("served")
    np.savez(folder / "years.npz", year=np.arange(2000, 2008))
    with pytest.MonkeyPatch.context() as patch:
        without_workers(patch)
        for write, settings in [
            (models.perceptron, {}),
            (models.encoder, {"shapes": "8x16", "min_shapes": "1x4", "max_shapes": "16x32"}),
            (served_models.detector, {"shapes": "4x8", "min_shapes": "1x8"}),
            (served_models.lookup, {"inputs": folder / "years.npz", "min_shapes": "1"}),
        ]:
            tuned(write(folder / f"{write.__name__}.onnx"), folder / write.__name__, **settings)
        for name, (study, joins, _) in {**SERVED, "flat-batched": ("lookup", True, None)}.items():
            optroute.export(folder / study, out=folder / "repository", name=name, dynamic_batching=joins)
        tuned(folder / "encoder.onnx", folder / "serving", shapes="1x16", batches=4, streams=2)
        optroute.export(folder / "serving", out=folder / "repository", name="serving")
        export_an_engines_config(folder, patch)
    return folder


def export_an_engines_config(folder, patch):
    """The server has no TensorRT, so the engine's model runs on the CPU under the rest of its configuration."""
    scripted_gpu.ScriptedGpu.install(patch)
    scripted_gpu.write_model(folder / "engine.onnx", batch="n")
    given = {"shapes": "2x4", "min_shapes": "1x4", "max_shapes": "16x4", "pin": {"profile:exact:2x4": True}}
    study = tuned(folder / "engine.onnx", folder / "engine", backend="tensorrt", profiles=2, **given)
    exported = optroute.export(study, out=folder / "repository")
    shutil.copy(folder / "engine.onnx", exported.file.with_name("model.onnx"))
    config = read_config(exported.config.parent)
    config.backend = "onnxruntime"
    config.ClearField("instance_group")
    exported.config.write_text(text_format.MessageToString(config))


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    with serving(folder / "repository", tmp_path_factory.mktemp("server")) as client:
        yield client


def at_once(server, name, requests):
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(lambda request: server.infer(name, request), requests))


@pytest.mark.parametrize("name", SERVED)
def test_one_client_and_concurrent_ones_get_the_delivered_models_answers(name, folder, server):
    (study, joins, make), rng = SERVED[name], np.random.default_rng(0)
    requests = [make(rng) for _ in range(REQUESTS)]
    in_warm_up, answers = server.batch_sizes(name), at_once(server, name, requests)
    assert (max(server.batch_sizes(name) - in_warm_up, default=1) > 3) == joins
    with optroute.load(folder / study) as delivered:
        for request, answer in [(requests[0], server.infer(name, requests[0])), *zip(requests, answers, strict=True)]:
            for output, expected in delivered(request).items():
                assert answer[output].shape == expected.shape
                np.testing.assert_allclose(answer[output], expected, rtol=1e-5, atol=1e-6)


def test_the_server_runs_the_winners_instances_and_joins_rows_up_to_its_batch_size(folder, server):
    rng, config = np.random.default_rng(0), server.ask("models/serving/config")
    requests = [tokens(rng, 1, 16) for _ in range(REQUESTS)]
    with optroute.load(folder / "serving") as delivered:
        for request, answer in zip(requests, at_once(server, "serving", requests), strict=True):
            np.testing.assert_allclose(answer["hidden"], delivered(request)["hidden"], rtol=1e-5, atol=1e-6)
        (timed,) = delivered.record["winner"]["timing"]["shapes"]
    assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (4, 2)
    assert 0 <= config["dynamic_batching"]["max_queue_delay_microseconds"] - 1000 * timed["fill_ms"] < 1
    assert 1 < max(server.batch_sizes("serving")) <= 4


def test_joining_gives_tensors_of_one_axis_the_shape_that_the_note_names(folder, server):
    year = np.array([2003, 2019, 2000])
    with optroute.load(folder / "lookup") as delivered:
        expected = delivered(year)["rate"][:, None]
    assert server.infer("flat-batched", {"year": year[:, None]})["rate"].tolist() == expected.tolist()


def test_an_engines_requests_keep_their_timed_shape_although_it_has_a_batch_size(server):
    assert server.ask("models/engine/config")["max_batch_size"] == 16
    requests = [{"x": np.full((2, 4), index, np.float32)} for index in range(REQUESTS)]
    answers = at_once(server, "engine", requests)
    assert [answer["y"].tolist() for answer in answers] == [request["x"].tolist() for request in requests]
    assert server.batch_sizes("engine") == {2}
