"""Build routes on a TensorRT that has them: 11.1 or later, with a GPU."""

from contextlib import nullcontext

import pytest

from optroute.backends.base import Request
from optroute.backends.tensorrt import library
from optroute.families.build_routes import channel
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.space.expression import route_of
from tests.support.program import optroute, record_of
from tests.support.workloads import tensorrt_for

pytestmark = pytest.mark.gpu


@pytest.fixture
def knobs():
    if library.is_rtx() or tuple(map(int, library.version().split(".")[:2])) < (11, 1):
        pytest.skip("build routes need TensorRT 11.1 or later")
    return [
        route_knob(option, None) for option in channel.installed_catalogue().options.values() if not is_unsafe(option)
    ]


def test_every_candidate_value_reads_back(knobs):
    assert len(knobs) > 100
    for knob in knobs:
        for value in set(knob.values) - {knob.default}:
            config = library.builder().create_builder_config()
            assert route_of(channel.apply_route(config, {knob.name: value})) == {knob.name: str(value)}


def test_an_unknown_knob_does_not_read_back(knobs):
    """Reading back is a guard only if this holds."""
    config = library.builder().create_builder_config()
    config.build_route = "-no_such_knob=on"
    assert "-no_such_knob" not in route_of(config.build_route)


def test_an_engine_with_a_route_is_accurate(knobs, model, tmp_path):
    backend, knob = tensorrt_for(model, tmp_path), knobs[0]
    value = next(value for value in knob.values if value != knob.default)
    route = {**backend.describe().space.default, knob.name: value}
    details = backend.build(route, tmp_path / "engine").details
    assert details["build_route"] == f"{knob.name}={value}"
    assert (
        backend.measure(Request(route, tmp_path / "engine", "final", details=details), nullcontext).metrics["latency"]
        > 0
    )


def test_doctor_and_a_sweep(knobs, model, tmp_path):
    assert "set, read back and built" in optroute("doctor")
    expression = f"{knobs[0].name}=[{'|'.join(map(str, knobs[0].values))}]"
    flags = (f"--onnx={model}", f"--tuneBuildRoutes={expression}", "--saveEngine=e.plan", "--duration=0", "--warmUp=0")
    optroute("trtexec", *flags, cwd=tmp_path)
    study = record_of(tmp_path / "best_config.json.study")["study"]
    assert (study["trials"], study["failures"]) == (len(knobs[0].values), {})
    assert (tmp_path / "e.plan").stat().st_size > 0
