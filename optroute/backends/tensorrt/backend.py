"""The TensorRT backend. Its artifact is a serialised engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optroute.backends.base import Built, Description
from optroute.backends.family import BuildContext
from optroute.backends.model import ModelBackend, Probe, Runner
from optroute.backends.tensorrt import cuda, library, loading, probe
from optroute.backends.tensorrt.config import Flag
from optroute.backends.tensorrt.network import Network
from optroute.backends.tensorrt.profile import Profile
from optroute.backends.tensorrt.runner import EngineRunner
from optroute.backends.tensorrt.timing_cache import CacheFiles, timing_cache
from optroute.errors import BuildFailed, InputError, MachineFault
from optroute.files import sha256
from optroute.space import Route
from optroute.workload.types import Model, Workload

ENGINE_NAME = "model.engine"


@dataclass(frozen=True)
class TensorRTBackend(ModelBackend):
    name = "tensorrt"
    title = "TensorRT"
    artifact_name = ENGINE_NAME
    on_gpu = True
    keeps_builders = True

    def __post_init__(self) -> None:
        if missing := [plugin for plugin in self.plugins if not plugin.is_file()]:
            raise InputError(f"There is no plugin library {missing[0]}. Check the path.")

    @property
    def initial_concurrency(self) -> int:
        """A CNN's builds mostly time kernels, and queue for the GPU. A transformer's mostly compile on the CPU."""
        return 2 if self.workload.model.is_cnn else 14

    @classmethod
    def probe(cls) -> Probe:
        return probe.probe()

    @classmethod
    def may_capture(cls, workload: Workload) -> bool:
        """TensorRT 8.6 lets a branch on the data be captured, and the graph then replays it whatever the input."""
        return not any(model.branches_on_data for model in workload.models)

    @classmethod
    def warm_up(cls, building: bool) -> None:
        with suppress(MachineFault):  # RTX builds without a GPU.
            cuda.activate()
        with suppress(InputError, MachineFault):  # The job meets the same error, and a probe must report it.
            if building:
                library.builder()
            else:
                library.runtime()

    @classmethod
    def new_config(cls) -> Any:
        return library.builder().create_builder_config()

    def describe(self) -> Description:
        library.load_plugins(self.plugins)
        declared = self.declare(self.families, self.selection)
        machine, counts_energy = probe.describe_machine()
        environment = {**machine, **declared.environment}
        return replace(declared, identity=_identity(machine), environment=environment, counts_energy=counts_energy)

    def refusal(self, model: Model) -> str | None:
        return loading.refusal(model)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        library.take_errors()  # Those of an earlier build in this process.
        library.load_plugins(self.plugins)
        files = None
        if caches and not library.is_rtx():  # RTX keeps no timings.
            files = CacheFiles.of(caches, _identity(probe.describe_machine()[0]), route, self.families)
        with self.rewritten(route, artifact.parent) as model, ExitStack() as until_built:
            network, config = Network(model.path), self.new_config()
            # RTX can be captured only if it leaves all allocation to its caller.
            flags = [Flag("REQUIRE_USER_ALLOCATION")] if self.cuda_graph else []
            statements = [flag.write(config, True) for flag in flags if flag.exists(config)]
            context = BuildContext(self.workload, config, network, until_built=until_built)
            details = self.configure(context, route, python=statements)
            with timing_cache(config, files) if files and context.may_use_cache else nullcontext(False) as used_cache:
                engine = library.builder().build_serialized_network(network.definition, config)
                if engine is None:
                    raise library.failure(BuildFailed, "TensorRT could not build the engine")
        artifact.write_bytes(engine)
        details |= {
            **network.signature(),
            "plugins": [str(plugin) for plugin in self.plugins],
            "used_timing_cache": used_cache,
        }
        return Built(sha256(artifact), details)

    @classmethod
    def load(cls, artifact: Path, details: Mapping[str, Any], cuda_graph: bool, plugins: Sequence[Path]) -> Runner:
        library.load_plugins(plugins or map(Path, details["plugins"]))
        return EngineRunner(artifact, list(map(Profile.from_json, details["profiles"])), cuda_graph)


def _identity(environment: dict[str, Any]) -> dict[str, str]:
    return {"GPU": environment.get("gpu", "none"), "TensorRT": environment["tensorrt"]}
