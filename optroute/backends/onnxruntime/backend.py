"""The ONNX Runtime backend. Its artifact is the rewritten model, which runs with the record's session settings."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from optroute.backends.base import Built, Description
from optroute.backends.model import METRICS, ModelBackend, Runner
from optroute.backends.onnxruntime import knobs
from optroute.backends.onnxruntime.runner import PROVIDERS, SessionRunner
from optroute.errors import BuildFailed, InputError
from optroute.files import digest, sha256
from optroute.hardware.host import cpu_name, usable_cores
from optroute.space import Route, Space


@dataclass(frozen=True)
class OnnxRuntimeBackend(ModelBackend):
    name = "onnxruntime"

    def __post_init__(self) -> None:
        for model in (self.workload.model, *self.workload.variants.values()):
            if model.foreign_operators:
                raise InputError(
                    f"{model.path.name} uses {', '.join(sorted(model.foreign_operators))}, which ONNX Runtime lacks: "
                    "it runs no TensorRT plugins. Tune where TensorRT runs, with --backend tensorrt and --plugins."
                )
            if model.bfloat16:
                raise InputError(
                    f"{model.path.name} uses BF16 (bfloat16), and ONNX Runtime has no BF16 arithmetic on the CPU. "
                    "Give an FP32 form of it, or tune where TensorRT runs."
                )

    @property
    def artifact_name(self) -> str:
        return "model.onnx"

    @classmethod
    def warm_up(cls, building: bool) -> None:
        import_module("onnxruntime")

    def describe(self) -> Description:
        version = import_module("onnxruntime").__version__
        return Description(
            Space([*knobs.list_knobs(self.workload.model.operators), *self.variant_knobs()]),
            identity={"ONNX Runtime": version},
            environment={"cpu": cpu_name(), "cores": usable_cores(), "onnxruntime": version},
            first=tuple(self.variant_routes()),
            metrics=METRICS,
        )

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        import onnxruntime

        model, options = self.model_for(route), knobs.rewriting_options(route)
        options.optimized_model_filepath = str(artifact)
        if model.weights:
            entry = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(entry, f"{artifact.name}.data")
        try:
            onnxruntime.InferenceSession(
                str(model.path), options, providers=PROVIDERS, disabled_optimizers=knobs.disabled_optimizers(route)
            )
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base.
            raise BuildFailed(str(error)) from error
        settings = knobs.session_settings(route)
        return Built(digest([sha256(*sorted(artifact.parent.iterdir())), settings]), {"session": settings})

    def open(self, route: Route, artifact: Path) -> Runner:
        return SessionRunner(artifact, knobs.session_settings(route))
