"""Whether TensorRT can run engines here. This runs in a worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from optroute.backends.tensorrt import cuda, library, routes
from optroute.backends.tensorrt.route_knobs import is_unsafe, route_knob
from optroute.errors import BuildFailed, MachineFault, OptrouteError
from optroute.hardware.gpu import Telemetry
from optroute.text import counted


@dataclass(frozen=True)
class Probe:
    version: str | None
    gpu: str | None
    obstacle: str | None
    """Why engines cannot run here, or None if they can."""


def probe() -> Probe:
    version = gpu = None
    try:
        version = library.version()
        gpu = cuda.describe_gpu()["gpu"]
        # RTX loads beside any GPU, and refuses some only when an engine arrives.
        if library.is_rtx() and not runs_an_engine():
            return Probe(version, gpu, f"TensorRT {version} refuses to run engines on {gpu}")
    except OptrouteError as error:
        return Probe(version, gpu, str(error))
    return Probe(version, gpu, None)


def runs_an_engine() -> bool:
    """Build the smallest network, and load it."""
    engine = _smallest_engine(library.builder().create_builder_config())
    loaded = engine and library.runtime().deserialize_cuda_engine(engine)
    return loaded is not None and loaded.create_execution_context() is not None


def try_a_route() -> str | None:
    """Set a build route, read it back and build with it. Says what was done, or None where there are no routes."""
    if not hasattr(library.tensorrt().IBuilderConfig, "all_build_routes"):  # A builder takes seconds to start.
        return None
    config = library.builder().create_builder_config()
    if (catalogue := routes.catalogue_of(config)) is None:
        return None
    knobs = [route_knob(option, None) for option in catalogue.options.values() if not is_unsafe(option)]
    changes = ({knob.name: value} for knob in knobs for value in knob.values if value != knob.default)
    route = routes.apply_route(config, next(changes, {}))
    if _smallest_engine(config) is None:
        raise library.failure(BuildFailed, f"TensorRT could not build the smallest network with {route}")
    return f"tuner {catalogue.version}, {counted(len(catalogue.options), 'knob')}; set, read back and built {route}"


def _smallest_engine(config: Any) -> Any:
    trt, network = library.tensorrt(), library.new_network()
    layer = network.add_activation(network.add_input("x", trt.float32, (1, 8)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    return library.builder().build_serialized_network(network, config)


def describe_machine() -> tuple[dict[str, Any], bool]:
    """The versions of everything under an engine, and whether the GPU counts its energy."""
    environment: dict[str, Any] = {"tensorrt": library.version()}
    try:
        environment |= cuda.describe_gpu()
    except MachineFault:
        return environment, False  # RTX builds without a GPU.
    telemetry = Telemetry(cuda.gpu_uuid())
    return {**environment, "driver": telemetry.driver()}, telemetry.joules() is not None
