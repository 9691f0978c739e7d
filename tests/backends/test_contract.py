"""What every backend promises. TensorRT builds anywhere, and measures only on a GPU."""

from contextlib import ExitStack
from functools import partial

import pytest

from optroute.api import tune
from optroute.api.planning import set_up
from optroute.backends import MODEL_BACKENDS, model_backend
from optroute.evaluation.base import Request, measure
from optroute.study.events import Listener
from optroute.workers.device import Job
from tests.support.toy import toy_study

ON_GPU = [name for name in MODEL_BACKENDS if model_backend(name).on_gpu]
TO_RUN = [pytest.param(name, marks=[pytest.mark.gpu] if name in ON_GPU else []) for name in MODEL_BACKENDS]


@pytest.fixture
def setup(request, tmp_path, model):
    if request.param == "command":
        settings = tune.settings_for(toy_study(tmp_path, cost=[2, 1]), {})
    else:
        settings = tune.settings_for(model, {"backend": request.param, "duration": "10ms"})
    with ExitStack() as stack:
        yield stack.enter_context(
            set_up(
                settings, Listener(), runs=bool(request.node.get_closest_marker("gpu")) or request.param not in ON_GPU
            )
        )


def build(setup, folder):
    folder.mkdir()
    artifact = folder / setup.backend.artifact_name
    call = partial(setup.backend.build, setup.description.space.default, artifact)
    return artifact, setup.devices[0].run(Job(call, writes=folder)).value


@pytest.mark.parametrize("setup", ["command", *MODEL_BACKENDS], indirect=True)
def test_the_default_route_builds_an_artifact(setup, tmp_path):
    artifact, built = build(setup, tmp_path / "build")
    assert setup.description.space.size > 1
    assert artifact.stat().st_size > 0
    assert built.fingerprint


@pytest.mark.parametrize("setup", ["command", *TO_RUN], indirect=True)
def test_an_artifact_passes_its_check_and_is_timed(setup, tmp_path):
    artifact, built = build(setup, tmp_path / "build")
    request = Request(setup.description.space.default, artifact, "final", details=built.details)
    metrics = (
        setup.devices[0].run(Job(partial(measure, request, setup.backend, setup.evaluations), "measure")).value.metrics
    )
    assert metrics["size"] == artifact.stat().st_size
    assert metrics.get("latency", metrics.get("value")) > 0
