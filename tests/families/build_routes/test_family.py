"""Build routes through the real TensorRT-RTX builder, with a double for the two attributes that it leaves empty."""

import shlex
from dataclasses import replace
from functools import partial

import pytest

from optroute.backends.tensorrt import library
from optroute.errors import BuildFailed, InputError
from optroute.families.build_routes import channel
from optroute.families.build_routes.knobs import is_unsafe, route_knob
from optroute.families.build_routes.public import public_knobs
from optroute.families.prior.findings import read_findings
from optroute.families.prior.pooling import UNLIKELY, Prior
from optroute.space import Space, sweep
from optroute.space.catalogue import Catalogue, Option
from optroute.space.expression import Expression
from optroute.workers.device import Job
from tests.support import models
from tests.support.routes import EXAMPLE, only_rtx, with_routes, without_routes
from tests.support.workloads import tensorrt_for

UNSAFE = "-copies:ignore_alias_check"


@pytest.fixture
def backend(model, tmp_path):
    return partial(tensorrt_for, model, tmp_path)


def build(backend, folder, changes):
    return backend.build({**backend.describe().space.default, **changes}, folder / "model.engine")


def test_the_catalogue_joins_the_builder_settings_unasked(backend, monkeypatch):
    with_routes(monkeypatch)
    description = backend().describe()
    space = description.space
    assert "max_aux_streams" in space
    assert UNSAFE not in space
    assert UNSAFE in description.notes[1]
    assert description.environment["tuner"] == "1.2.3"
    assert space["-gen:sum_algo"].values == (0, 1, 2, 4)
    assert space["-gen:candidates"].values == (5, 10, 20, 40, 80)
    assert space["-gen:depth"].values == (0, 1, 2, 4, 8, 16)
    assert space["-attention:mha_loop_step"].values == (0, 16, 32, 64, 128, 256)
    assert [knob.name for knob in space if knob.numerics] == ["tf32", "-gemm:fp16_acc"]
    routes = {knob.name: knob.prior for knob in space if channel.is_route_knob(knob.name)}
    assert {name for name in routes if routes[name] == UNLIKELY} == {"-fuse:conv", "-attention:mha_loop_step"}
    assert sum(knob.prior for knob in space if knob.name not in routes) < routes["-fuse"]


@pytest.mark.parametrize(
    "asking",
    [{"include": "-copies:*"}, {"pin": {UNSAFE: "on"}}, {"first": f"{UNSAFE}=on"}, {"routes": f"{UNSAFE}=[on]"}],
)
def test_an_unsafe_knob_comes_in_when_asked_for(backend, monkeypatch, asking):
    with_routes(monkeypatch)
    assert set(backend(**asking).describe().space[UNSAFE].values) == {"on", "off"}


def test_an_expression_takes_the_place_of_all_knobs_but_those_named(backend, monkeypatch):
    with_routes(monkeypatch)
    pin = {"workspace": "3GiB", "avg_timing_iterations": "5", "-gen:candidates": "7"}
    space = backend(routes=EXAMPLE, include="max_aux*", pin=pin).describe().space
    assert {knob.name for knob in space} == {*pin, "max_aux_streams", "-fuse", "-gen:tiles"}
    assert [space[name].values[space[name].find(value)] for name, value in pin.items()] == ["3GiB", 5, 7]


def test_numerics_are_searched_only_behind_the_accuracy_check(model, tmp_path_factory, monkeypatch):
    def unchecked(**given):
        return tensorrt_for(model, tmp_path_factory.mktemp("s"), check_against="nothing", **given).describe().space

    with_routes(monkeypatch)
    assert not any(knob.numerics for knob in unchecked())
    assert unchecked(routes="-gemm:fp16_acc=off")["-gemm:fp16_acc"].values == ("off",)
    with pytest.raises(InputError, match="only behind the accuracy check"):
        unchecked(routes="-gemm:fp16_acc=[on|off]")


def test_a_route_is_set_and_told_in_both_forms(backend, tmp_path, monkeypatch):
    seen, made = with_routes(monkeypatch), backend()
    assert (build(made, tmp_path, {}).details["trtexec"], seen) == (None, [])
    details = build(made, tmp_path, {"-fuse": "off", "-gen:depth": 4, "max_aux_streams": 0}).details
    assert seen == [details["build_route"]] == ["-fuse=off -gen:depth=4"]
    assert shlex.split(details["trtexec"]) == ["--setBuildRoute=-fuse=off -gen:depth=4"]
    assert {"config.max_aux_streams = 0", "config.build_route = '-fuse=off -gen:depth=4'"} <= set(details["python"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"-fuse": "off", "-gen:tiles": "0"}, "dropped -fuse=off"),
        ({"-gen:tiles": "7"}, "no value"),
        ({"-x": 1}, "no b"),
    ],
)
def test_a_dropped_or_invalid_route_builds_nothing(backend, tmp_path, monkeypatch, changes, cause):
    with_routes(monkeypatch, dropping="-gen:tiles=0")
    with pytest.raises(BuildFailed, match=cause):
        build(backend(), tmp_path, changes)
    assert not (tmp_path / "model.engine").exists()


def test_a_route_that_reads_back_although_tensorrt_complained_builds_nothing(backend, tmp_path, monkeypatch):
    with_routes(monkeypatch)
    trt = library.tensorrt()
    complaining = property(lambda _: "-fuse=off", lambda *_: library.logger().log(trt.ILogger.ERROR, "bad value"))
    monkeypatch.setattr(trt.IBuilderConfig, "build_route", complaining)
    with pytest.raises(BuildFailed, match="refused the build route: bad value"):
        build(backend(), tmp_path, {"-fuse": "off"})


def test_without_routes_the_builder_settings_are_tuned_and_that_is_said_once(backend, monkeypatch, tmp_path):
    without_routes(monkeypatch, tmp_path)
    description = backend().describe()
    assert [note for note in description.notes if "without build routes" in note] == list(description.notes[:1]) != []
    assert not any(channel.is_route_knob(knob.name) for knob in description.space)


@pytest.mark.parametrize("asking", [{"routes": EXAMPLE}, {"pin": "-fuse=off"}, {"include": "-fuse*"}])
def test_without_routes_asking_for_one_is_an_error(backend, asking, monkeypatch, tmp_path):
    without_routes(monkeypatch, tmp_path)
    with pytest.raises(InputError, match=r"takes no build routes.*11\.1"):
        backend(**asking).describe()


def test_workers_build_the_same_engine_with_the_same_fingerprint(backend, device, tmp_path):
    only_rtx()
    made = backend()
    job = Job(partial(made.build, made.describe().space.default, tmp_path / "model.engine"))
    assert device.run(job).value.fingerprint == device.run(job).value.fingerprint


def test_the_general_profile_favours_the_shape_that_is_asked_for(tmp_path):
    model = models.perceptron(tmp_path / "model.onnx", batch="n")
    made = tensorrt_for(model, tmp_path, shapes="2x32", max_shapes="8x32", opt_shapes="x:5x32")
    assert build(made, tmp_path, {}).details["profiles"] == [
        {"min": {"x": [2, 32]}, "opt": {"x": [5, 32]}, "max": {"x": [8, 32]}}
    ]


def test_a_knob_of_a_later_release_is_judged_by_its_words():
    assert is_unsafe(Option("-new:trick", "[on|off]", "off", "The caller must keep rows sorted."))
    assert route_knob(Option("-new:exp", "[on|off]", "off", "An approximate exponential.")).numerics
    assert route_knob(Option("-new:name", "string", "auto")).values == ("auto",)
    assert route_knob(Option("-new:level", "[0-3]", "1")).values == (0, 1, 2, 3)


def test_the_knobs_of_tensorrt_11_3():
    """The names, domains and defaults are those of its catalogue. NVIDIA's help texts may not be copied here."""
    options = {name: replace(k.option, default_text=k.usual) for name, k in public_knobs().items() if k.usual}
    options["-peep:max"] = replace(options["-peep:max"], domain="[1|2|...]")
    catalogue = Catalogue("2.21.55", options)
    prior = Prior.pooled(read_findings(), {"Conv", "Relu"})
    space = Space(prior.informed(route_knob(option)) for option in catalogue.options.values())
    assert len(space) == 215
    assert all(2 <= len(knob.values) <= 6 for knob in space)
    assert space["-kgen:topk_algo"].values == (0, 16, 32, 64)
    assert sum(map(is_unsafe, catalogue.options.values())) == 9
    assert all(knob.numerics for knob in space if knob.name.endswith("_acc"))
    assert (space["-conv_lowering"].prior, space["-mha_fusion:v2"].prior) == (1, UNLIKELY)
    everything = " ".join(f"{knob.name}=[{'|'.join(map(str, knob.values))}]" for knob in space)
    assert sweep.full_count(Space(Expression.parse(everything).knobs(catalogue))) == space.size
