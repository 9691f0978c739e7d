"""Whether TensorRT can run engines here. This runs in a worker."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from optroute.backends.model import Probe
from optroute.backends.tensorrt import cuda, library, packages
from optroute.backends.tensorrt.stream import Stream
from optroute.errors import MachineFault, OptrouteError
from optroute.hardware.gpu import Telemetry


def probe() -> Probe:
    """Make a builder and time one CUDA event. Packages that are too new for the driver load, and fail only then."""
    version = gpu = None
    try:
        version = library.version()
        gpu = cuda.describe_gpu()["gpu"]
        cuda.activate()
        library.builder()
        with closing(Stream()) as stream:
            stream.time(lambda: None, 1)
        # RTX loads beside any GPU, and refuses some only when an engine arrives.
        if library.is_rtx() and not runs_an_engine():
            cure = f"Install TensorRT itself: {packages.INSTALL_TENSORRT}"
            raise MachineFault(f"TensorRT {version} does not run engines on {gpu}. {cure}")
    except OptrouteError as error:
        return Probe(version, gpu, str(error), builds=version is not None and _builds())
    return Probe(version, gpu, None, builds=True)


def _builds() -> bool:
    try:
        library.builder()
    except OptrouteError:
        return False
    return True


def runs_an_engine() -> bool:
    """Build the smallest network, and load it."""
    trt, network = library.tensorrt(), library.new_network()
    layer = network.add_activation(network.add_input("x", trt.float32, (1, 8)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    engine = library.builder().build_serialized_network(network, library.builder().create_builder_config())
    loaded = engine and library.runtime().deserialize_cuda_engine(engine)
    return loaded is not None and loaded.create_execution_context() is not None


def describe_machine() -> tuple[dict[str, Any], bool]:
    """The versions of everything under an engine, and whether the GPU counts its energy."""
    environment: dict[str, Any] = {"tensorrt": library.version()}
    try:
        environment |= cuda.describe_gpu()
    except MachineFault:
        return environment, False  # RTX builds without a GPU.
    telemetry = Telemetry(cuda.gpu_uuid())
    return {**environment, "driver": telemetry.driver()}, telemetry.joules() is not None
