"""Build routes with a GPU, through whichever channel the installed TensorRT has."""

from contextlib import ExitStack

import pytest

from optroute.backends.tensorrt import library
from optroute.evaluation.base import Request
from optroute.families.build_routes import channel, variable
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.space.expression import route_of
from tests.support import models
from tests.support.program import optroute, record_of
from tests.support.workloads import measured, tensorrt_for

pytestmark = pytest.mark.gpu


@pytest.fixture
def knobs():
    return [route_knob(option) for option in channel.installed_catalogue().options.values() if not is_unsafe(option)]


@pytest.fixture
def attribute():
    if library.is_rtx() or tuple(map(int, library.version().split(".")[:2])) < (11, 1):
        pytest.skip("the builder configuration takes routes from TensorRT 11.1 on")
    return channel.channel_of(library.builder().create_builder_config())


@pytest.fixture
def model(tmp_path):
    return models.attention(tmp_path / "attention.onnx")


def test_every_candidate_value_reads_back(attribute, knobs):
    assert len(knobs) > 100
    for knob in knobs:
        for value in set(knob.values) - {knob.default}:
            config = library.builder().create_builder_config()
            attribute.apply(config, ExitStack(), attribute.text_of({knob.name: value}), ())
            assert route_of(config.build_route)[knob.name] == str(value)


def test_an_unknown_knob_does_not_read_back(attribute):
    """Reading back is a guard only if this holds."""
    config = library.builder().create_builder_config()
    config.build_route = "-no_such_knob=on"
    assert "-no_such_knob" not in route_of(config.build_route)


def test_a_token_that_the_compiler_ignores_is_found(knobs):
    complaints = variable.complaints_about(["-no_such_knob=on", f"{knobs[0].name}={knobs[0].values[0]}"])
    assert list(complaints) == ["-no_such_knob"]


def test_an_engine_with_a_route_is_accurate(knobs, model, tmp_path):
    backend, knob = tensorrt_for(model, tmp_path), knobs[0]
    value = next(value for value in knob.values if value != knob.default)
    route = {**backend.describe().space.default, knob.name: value}
    details = backend.build(route, tmp_path / "engine").details
    assert details["build_route"] == f"{knob.name}={value}"
    assert measured(backend, Request(route, tmp_path / "engine", "final", details=details)).metrics["latency"] > 0


def test_doctor_and_a_sweep(knobs, model, tmp_path):
    assert "knobs; built -" in optroute("doctor")
    expression = f"{knobs[0].name}=[{'|'.join(map(str, knobs[0].values[:2]))}]"
    flags = (f"--onnx={model}", f"--tuneBuildRoutes={expression}", "--saveEngine=e.plan", "--duration=0", "--warmUp=0")
    optroute("trtexec", *flags, cwd=tmp_path)
    study = record_of(tmp_path / "best_config.json.study")["study"]
    assert (study["trials"], study["failures"]) == (len({*knobs[0].values[:2], knobs[0].default}), {})
    assert (tmp_path / "e.plan").stat().st_size > 0
