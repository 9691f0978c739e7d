import pytest

from optroute.api.model_setup import prepare_workload
from optroute.api.tune import settings_for
from tests.support import models


@pytest.fixture
def encoder(tmp_path):
    return models.encoder(tmp_path / "encoder.onnx")


@pytest.fixture
def workload_of(tmp_path_factory, tmp_path, monkeypatch):
    """The workload for a model or study file and a user's settings. Relative paths start in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    return lambda source, **given: prepare_workload(settings_for(source, given), tmp_path_factory.mktemp("scratch"))
