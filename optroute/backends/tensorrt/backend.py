"""The TensorRT backend. Its artifact is a serialised engine."""

from __future__ import annotations

import shlex
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from optroute.backends.base import Built, Description
from optroute.backends.model import METRICS, ModelBackend, Runner
from optroute.backends.tensorrt import cuda, knobs, library, profiles, routes
from optroute.backends.tensorrt.network import Network
from optroute.backends.tensorrt.probe import describe_machine
from optroute.backends.tensorrt.runner import EngineRunner
from optroute.backends.tensorrt.selection import Selection
from optroute.backends.tensorrt.settings import Flag
from optroute.backends.tensorrt.timing_cache import CacheFiles, routes_sharing_the_cache, timing_cache
from optroute.errors import BuildFailed, MachineFault
from optroute.files import sha256
from optroute.space import Knob, Route, Space
from optroute.workload.types import Shapes

ENGINE_NAME = "model.engine"


@dataclass(frozen=True)
class TensorRTBackend(ModelBackend):
    precisions: tuple[str, ...] = ("fp32",)
    """The first is the default's. Any others make precision a knob."""
    most_profiles: int | None = None
    plugins: tuple[Path, ...] = ()
    selection: Selection = field(default_factory=Selection)
    tuned_for: Shapes | None = None
    """The shapes that the general profile favours, where the user chose them."""

    name = "tensorrt"

    @property
    def artifact_name(self) -> str:
        return ENGINE_NAME

    @property
    def initial_concurrency(self) -> int:
        """Builds that time kernels queue for the GPU, and a wave that is too wide teaches late."""
        return 2 if self._times_kernels else 8

    @property
    def _times_kernels(self) -> bool:
        """A CNN's build mostly times kernels, which a cache saves. A transformer's mostly compiles on the CPU."""
        operators = self.workload.model.operators
        return "Conv" in operators and not {"MatMul", "Softmax"} <= operators

    @classmethod
    def warm_up(cls, building: bool) -> None:
        with suppress(MachineFault):  # RTX builds without a GPU.
            cuda.activate()
        if building:
            library.builder()
        else:
            library.runtime()

    def describe(self) -> Description:
        library.load_plugins(self.plugins)
        config = library.builder().create_builder_config()
        for precision in self.precisions:
            knobs.precision_flags(config, precision)
        environment, counts_energy = describe_machine()
        if catalogue := routes.catalogue_of(config):
            environment["tuner"] = catalogue.version
        models = (self.workload.model, *self.workload.variants.values())
        operators = {operator for model in models for operator in model.operators}
        found, notes = self.selection.knobs(config, operators, checked=self.gate is not None)
        found += profiles.knobs(self.workload, self.most_profiles)
        return Description(
            Space(
                [*found, *self._precision_knobs(), *self.variant_knobs()],
                forbid=profiles.rules(self.workload, self.most_profiles),
            ),
            identity=_identity(environment),
            environment=environment,
            first=(
                *profiles.first_routes(self.workload, self.most_profiles),
                *({"precision": precision} for precision in self.precisions[1:]),
                *self.variant_routes(),
            ),
            cheap=tuple(routes_sharing_the_cache(found) if self._times_kernels else ()),
            metrics=METRICS | {"energy"} if counts_energy else METRICS,
            notes=tuple(notes),
        )

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        library.load_plugins(self.plugins)
        network, config = Network(self.model_for(route).path), library.builder().create_builder_config()
        plan = self._profiles(route)
        network.add_profiles(config, plan, self.workload)
        statements = [flag.write(config, True) for flag in self._flags(config, route, network)]
        statements += knobs.apply_settings(config, route)
        if build_route := routes.apply_route(config, route):
            statements.append(f"config.build_route = {build_route!r}")
        files = None
        if caches and not library.is_rtx():  # RTX keeps no timings.
            files = CacheFiles.of(caches, _identity(describe_machine()[0]), route)
        with timing_cache(config, files) if files else nullcontext(False) as used_cache:
            engine = library.builder().build_serialized_network(network.definition, config)
            if engine is None:
                raise library.failure(BuildFailed, "TensorRT could not build the engine")
        artifact.write_bytes(engine)
        details = {
            "build_route": build_route,
            "trtexec": f"--setBuildRoute={shlex.quote(build_route)}" if build_route else None,
            "python": statements,
            "profiles": [profile.to_json() for profile in plan],
            "profile_of_shape": {s.label: profiles.profile_for(plan, s.shapes) for s in self.workload.traffic},
            "tensor_types": network.tensor_types(),
            "plugins": [str(plugin) for plugin in self.plugins],
            "used_timing_cache": used_cache,
        }
        return Built(sha256(artifact), details)

    def open(self, route: Route, artifact: Path) -> Runner:
        library.load_plugins(self.plugins)
        return EngineRunner(artifact, self._profiles(route), self.timing.cuda_graph)

    def _profiles(self, route: Route) -> list[profiles.Profile]:
        general, *exact = profiles.plan(self.workload, route)
        return [replace(general, tuned_for=self.tuned_for or general.tuned_for), *exact]

    def _flags(self, config: Any, route: Route, network: Network) -> list[Flag]:
        flags = knobs.precision_flags(config, str(route.get("precision", self.precisions[0])))
        flags += network.flags_for_own_types(config)
        # RTX can be captured only if it leaves all allocation to its caller.
        if self.timing.cuda_graph and (capturable := Flag("REQUIRE_USER_ALLOCATION")).exists(config):
            flags.append(capturable)
        return list(dict.fromkeys(flags))

    def _precision_knobs(self) -> list[Knob]:
        knob = Knob("precision", self.precisions, help="The precision flags", prior=8, numerics=True, group="precision")
        return [knob] if len(self.precisions) > 1 else []


def _identity(environment: dict[str, Any]) -> dict[str, str]:
    return {"GPU": environment.get("gpu", "none"), "TensorRT": environment["tensorrt"]}


def selected_knobs(selection: Selection) -> tuple[list[Knob], list[str]]:
    """The knobs that do not depend on a model, and notes on them."""
    return selection.knobs(library.builder().create_builder_config(), None, checked=True)
