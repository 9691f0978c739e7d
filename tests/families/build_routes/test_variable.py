"""Build routes through the environment variable, with the real TensorRT-RTX builder, whose builds repeat exactly."""

import os
from contextlib import suppress
from functools import partial

import pytest

import optroute
from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed, InputError
from optroute.families.build_routes import variable
from optroute.families.build_routes.channel import is_route_knob
from optroute.families.build_routes.family import BuildRoutes
from optroute.files import sha256
from optroute.space.catalogue import UNSET
from optroute.space.narrowing import narrowed
from optroute.workers.device import Job
from tests.support import models
from tests.support.routes import ignore_the_variable, only_rtx, without_routes
from tests.support.scripted_gpu import ScriptedGpu, write_model
from tests.support.workloads import tensorrt_for

WITH_EFFECT = {"-mha_fusion:v2": "off"}


@pytest.fixture
def backend(tmp_path, tmp_path_factory):
    only_rtx()
    model = models.attention(tmp_path / "attention.onnx")
    return lambda **given: tensorrt_for(model, tmp_path_factory.mktemp("scratch"), **given)


@pytest.fixture
def engine(tmp_path):
    return tmp_path / "model.engine"


def test_routes_are_searched_unasked_and_the_start_says_that_the_variable_is_not_documented(backend):
    description = backend().describe()
    routes = [knob for knob in description.space if is_route_knob(knob.name)]
    assert len(routes) > 200
    assert {knob.default for knob in routes} == {UNSET}
    assert 60 in description.space["-cask_fusion:num_tactics"].values
    assert description.space["-concat_elim"].like_default == ("on",)
    assert "-slice_elim_copy:ignore_io_check" not in description.space
    assert any("does not document. --no-route-variable turns" in note for note in description.notes)
    assert "does not document" in description.environment["build_routes"]


def test_every_public_value_of_an_accepted_knob_is_taken(backend):
    routes = [knob for knob in backend().describe().space if is_route_knob(knob.name)]
    for position in range(max(len(knob.values) for knob in routes)):
        values = {knob.name: knob.values[position] for knob in routes if position < len(knob.values)}
        assert refusals(f"{name}={value}" for name, value in values.items() if value != UNSET) == {}


def refusals(tokens):
    """The compiler reads the tokens before it builds, and so many at once may well fail the build."""
    with variable.holding(tokens) as complaints, suppress(BuildFailed):
        variable.build_with_the_compiler(library.builder().create_builder_config())
    return complaints


def test_the_version_is_asked_once(backend, monkeypatch):
    names = variable.accepted_names()
    monkeypatch.delattr(variable, "complaints_about")
    assert variable.accepted_names() == names


def test_the_default_sets_nothing_and_a_route_changes_the_engine_and_leaves_nothing_behind(backend, engine, device):
    made = backend()
    done = [device.run(Job(partial(made.build, route, engine), shares_worker=True)) for route in ({}, WITH_EFFECT, {})]
    default, changed, again = (each.value for each in done)
    assert done[2].in_used_worker
    assert default.fingerprint == again.fingerprint != changed.fingerprint
    assert (default.details["build_route"], "build_environment" in default.details) == ("", False)
    assert device.run(Job(partial(made.build, WITH_EFFECT, engine))).value.fingerprint == changed.fingerprint


def test_the_recorded_environment_rebuilds_the_engine(backend, engine, monkeypatch):
    made = backend()
    built = made.build(WITH_EFFECT, engine)
    assert variable.NAME not in os.environ
    assert built.details["build_environment"] == {variable.NAME: "-mha_fusion:v2=off"}
    monkeypatch.setenv(variable.NAME, built.details["build_environment"][variable.NAME])
    made.build({}, engine)
    assert sha256(engine) == built.fingerprint


def test_a_token_that_tensorrt_ignores_fails_the_build_and_stays_out_of_the_log(backend, engine, capfd):
    made = backend()
    with pytest.raises(BuildFailed, match=r"ignored -autotune:num_cask_tactics=60 \(unknown option"):
        made.build({**WITH_EFFECT, "-autotune:num_cask_tactics": 60}, engine)
    assert not engine.exists()
    assert "invalid compilation option" not in "".join(capfd.readouterr())


def test_a_route_that_tensorrt_never_reads_fails_the_build(backend, engine, monkeypatch):
    made = backend()
    ignore_the_variable(library.tensorrt(), monkeypatch.setattr)
    with pytest.raises(BuildFailed, match="did not read -mha_fusion:v2=off"):
        made.build(WITH_EFFECT, engine)


def test_the_users_tokens_are_in_every_build_and_the_identity_and_not_in_the_search(backend, engine, monkeypatch):
    expected = backend().build(WITH_EFFECT, engine).fingerprint
    monkeypatch.setenv(variable.NAME, "-mha_fusion:v2=off  -no_such_knob=1")
    made = backend()
    with pytest.raises(InputError, match="-mha_fusion:v2 is in the variable __LUNOWUD, so it is fixed"):
        backend(routes="-mha_fusion:v2=[on|off]").describe()
    monkeypatch.delenv(variable.NAME)  # As on another node.
    description, family = made.describe(), next(f for f in made.families if isinstance(f, BuildRoutes))
    assert "-mha_fusion:v2" not in description.space
    assert any("ignores -no_such_knob" in warning for warning in description.warnings)
    assert "-mha_fusion:v2=off -no_such_knob=1" in family.identity().values()
    assert made.build({}, engine).fingerprint == expected
    environment = made.build({"-concat_elim": "off"}, engine).details["build_environment"]
    assert environment == {variable.NAME: "-mha_fusion:v2=off -no_such_knob=1 -concat_elim=off"}


def test_one_flag_turns_the_variable_off(backend):
    assert not any(is_route_knob(knob.name) for knob in backend(route_variable=False).describe().space)
    with pytest.raises(InputError, match="Drop --no-route-variable"):
        backend(route_variable=False, routes="-concat_elim=[off]").describe()


def test_a_route_knob_may_be_excluded_where_routes_are_not_searched(backend):
    described = backend(route_variable=False).describe()
    assert narrowed(described.space, {}, ["-tactic:cu*"], absent=described.absent).size == described.space.size
    with pytest.raises(InputError, match="No knob matches"):
        narrowed(described.space, {}, ["-tactic:typo*"], absent=described.absent)


def test_a_study_from_before_the_variable_resumes_with_the_knobs_that_it_had(tmp_path, monkeypatch):
    ScriptedGpu.install(monkeypatch)
    monkeypatch.setattr(library.tensorrt().IBuilderConfig, "all_build_routes", "")
    monkeypatch.setattr(library, "is_rtx", lambda: True)  # Only RTX has routes for a model without attention.
    write_model(model := tmp_path / "model.onnx")
    with monkeypatch.context() as patch:
        without_routes(patch, tmp_path)
        optroute.tune(model, tmp_path / "old", trials=2, duration="1ms")
    resumed = optroute.resume(tmp_path / "old", trials=4)
    new = optroute.tune(model, tmp_path / "new", trials=2, duration="1ms")
    assert len(resumed.trials) == 4
    assert not any(map(is_route_knob, resumed.trials[-1].route))
    assert any(map(is_route_knob, new.trials[1].route))
