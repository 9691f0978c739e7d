from contextlib import closing
from functools import cache

import matplotlib
import pytest
from hypothesis import settings

from optroute.backends.choice import probe
from optroute.backends.tensorrt.backend import TensorRTBackend
from optroute.workers.local.device import LocalDevice
from tests.support import models

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@cache
def gpu_obstacle():
    with closing(LocalDevice()) as device:
        return probe(TensorRTBackend, device).obstacle


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (obstacle := gpu_obstacle()):
        pytest.skip(obstacle)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Keeps the answers of the tests' doubles out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())  # Finding the fonts again takes seconds.
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def device():
    with closing(LocalDevice()) as local:
        yield local


@pytest.fixture
def model(tmp_path):
    return models.perceptron(tmp_path / "model.onnx")


@pytest.fixture
def without_gpu():
    """The environment of a machine with no GPU."""
    return {"CUDA_VISIBLE_DEVICES": ""}
