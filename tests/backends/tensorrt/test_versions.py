"""What differs between versions of TensorRT, on doubles that have the names of the real bindings."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from optroute.backends.selection import Selection
from optroute.backends.tensorrt import cuda, library
from optroute.backends.tensorrt.profile import Profile
from optroute.backends.tensorrt.runner import EngineRunner
from optroute.families.builder_settings import BuilderSettings, apply_settings
from optroute.space.narrowing import narrowed
from tests.support import models
from tests.support.cuda_driver import Driver
from tests.support.routes import EXAMPLE, with_routes
from tests.support.versions import VERSIONS, pretend, real_api
from tests.support.workloads import tensorrt_for

TILING, L2_LIMIT = "tiling_optimization_level", "l2_limit_for_tiling"
ONLY_IN = {
    "faster_dynamic_shapes": ["8.6"],
    **{f"tactics:{source}": ["8.6", "10.0", "10.16"] for source in ("cublas", "cublas_lt", "cudnn")},
    **{f"tactics:{source}_convolutions": VERSIONS for source in ("edge_mask", "jit")},
    "tactic_shared_memory": ["10.0", "10.16", "11.1"],
    TILING: ["10.16", "11.1"],
}


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_offers_its_own_settings_and_takes_every_value(version, monkeypatch):
    pretend(version, monkeypatch)
    new_config = library.builder().create_builder_config
    knobs = {knob.name: knob for knob in BuilderSettings().declare(new_config(), Selection()).optional}
    assert {name: name in knobs for name in ONLY_IN} == {name: version in ONLY_IN[name] for name in ONLY_IN}
    for name, knob in knobs.items():
        for value in knob.values:
            config = new_config()
            exec("\n".join(apply_settings(new_config(), {name: value})), {"config": config, "trt": library.tensorrt()})  # noqa: S102
            assert apply_settings(config, {name: value}) == [], (name, value)


def test_a_build_route_has_a_timing_cache_of_its_own(model, tmp_path, monkeypatch):
    with_routes(monkeypatch)
    backend = tensorrt_for(model, tmp_path)
    default = backend.describe().space.default

    def used_cache(changes):
        built = backend.build({**default, **changes}, tmp_path / "model.engine", tmp_path / "caches")
        return built.details["used_timing_cache"]

    routes = [{}, {"-fuse": "off"}, {"-fuse": "off", "max_aux_streams": 0}, {"-gen:tiles": "0"}, {}]
    assert list(map(used_cache, routes)) == [False, False, True, False, True]
    timed_under = sorted(file.read_text() for file in (tmp_path / "caches").iterdir())
    assert timed_under == ['[""]', '["-fuse=off"]', '["-gen:tiles=0"]']


def test_the_l2_limit_is_searched_only_with_tiling_unless_the_user_names_it(model, tmp_path_factory, monkeypatch):
    def space(**given):
        described = tensorrt_for(model, tmp_path_factory.mktemp("s"), **given).describe().space
        return narrowed(described, given.get("pin", {}))

    def allows(space, route):
        return space.allows(space.encode(route))

    with_routes(monkeypatch)
    whole = space()
    assert not allows(whole, {L2_LIMIT: "8MiB"})
    assert allows(whole, {L2_LIMIT: "8MiB", TILING: "FAST"})
    assert not allows(space(routes=EXAMPLE, include="l2*"), {L2_LIMIT: "8MiB"})
    assert space(routes=EXAMPLE, include="tiling*").forbid == ()
    assert space(pin={L2_LIMIT: "1048576"}).default[L2_LIMIT] == "1048576"


def having_only(names, **members):
    return SimpleNamespace(**{name: member for name, member in members.items() if name in names})


def copying_engine(version, scratch):
    """It copies `x` to `y`, needs no scratch memory, and has only the members that the real classes have."""
    trt, real = library.tensorrt(), real_api(version)["members"]

    def context():
        addresses = {}
        return having_only(
            real["IExecutionContext"],
            set_input_shape=lambda name, shape: True,
            set_optimization_profile_async=lambda profile, stream: True,
            get_tensor_shape=lambda name: (4,),
            set_tensor_address=addresses.__setitem__,
            execute_async_v3=lambda stream: (
                cuda.call("cuMemcpyDtoDAsync", addresses["y"], addresses["x"], 16, stream) or True
            ),
        )

    return having_only(
        real["ICudaEngine"],
        num_io_tensors=2,
        get_tensor_name="xy".__getitem__,
        get_tensor_mode={"x": trt.TensorIOMode.INPUT, "y": trt.TensorIOMode.OUTPUT}.get,
        get_tensor_location=lambda name: trt.TensorLocation.DEVICE,
        get_tensor_dtype=lambda name: trt.float32,
        get_tensor_shape=lambda name: (-1,),
        is_shape_inference_io=lambda name: False,
        create_execution_context=context,
        device_memory_size=scratch,
        device_memory_size_v2=scratch,
    )


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("scratch", [0, 1000])
def test_an_engine_runs_and_counts_scratch_memory_for_each_profile(version, scratch, tmp_path, monkeypatch):
    pretend(version, monkeypatch)
    Driver().install(monkeypatch.setattr)
    runtime = SimpleNamespace(deserialize_cuda_engine=lambda _: copying_engine(version, scratch))
    monkeypatch.setattr(library, "runtime", lambda: runtime)
    (tmp_path / "model.engine").write_bytes(bytes(100))
    profile, x = Profile(*[{"x": (4,)}] * 3), np.arange(4, dtype=np.float32)
    with closing(EngineRunner(tmp_path / "model.engine", [profile, profile], cuda_graph=False)) as runner:
        np.testing.assert_array_equal(runner.run({"x": x})["y"], x)
        assert runner.memory() == 100 + 2 * scratch + 2 * x.nbytes


@pytest.mark.parametrize(("version", "engines"), [("8.6", 3), ("10.0", 1)])
@pytest.mark.parametrize(("cuda_graph", "launches"), [(True, 15), (False, 0)])
def test_each_stream_has_its_own_context_buffers_and_graph(
    version, engines, cuda_graph, launches, tmp_path, monkeypatch
):
    pretend(version, monkeypatch)
    (driver := Driver()).install(monkeypatch.setattr)
    runtime = SimpleNamespace(deserialize_cuda_engine=lambda _: copying_engine(version, 1000))
    monkeypatch.setattr(library, "runtime", lambda: runtime)
    (tmp_path / "model.engine").write_bytes(bytes(100))
    with closing(EngineRunner(tmp_path / "model.engine", [Profile(*[{"x": (4,)}] * 3)], cuda_graph)) as runner:
        runner.add_streams(3)
        for rows in np.arange(24, dtype=np.float32).reshape(2, 3, 4):
            driver.graph_launches = 0
            burst = runner.side_by_side([{"x": x} for x in rows])(5)
            np.testing.assert_array_equal([outputs["y"] for outputs in burst.outputs], rows)
            assert (len(burst.milliseconds), driver.graph_launches) == (15, launches)
        assert runner.memory() == engines * 100 + 3 * (1000 + 32)


def test_a_route_through_the_variable_is_never_answered_from_a_timing_cache(tmp_path, monkeypatch):
    pretend("8.6", monkeypatch)
    backend = tensorrt_for(models.attention(tmp_path / "attention.onnx"), tmp_path)
    routes = [{}, {}, {"-concat_elim": "off"}, {"-concat_elim": "off", "max_aux_streams": 0}]
    builds = [backend.build(route, tmp_path / "model.engine", tmp_path / "caches") for route in routes]
    assert [build.details["used_timing_cache"] for build in builds] == [False, True, False, False]


@pytest.mark.parametrize("version", ["8.6", "10.16"])
def test_the_variable_is_searched_only_for_a_model_with_attention_or_on_request(version, tmp_path_factory, monkeypatch):
    def has_routes(write, **given):
        folder = tmp_path_factory.mktemp("model")
        return "-concat_elim" in tensorrt_for(write(folder / "model.onnx"), folder, **given).describe().space

    pretend(version, monkeypatch)
    assert has_routes(models.attention)
    assert not has_routes(models.perceptron)
    assert has_routes(models.perceptron, include=["-copy_ppg"])
