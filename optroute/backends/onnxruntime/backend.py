"""The ONNX Runtime backend. Its artifact is the rewritten model, which runs with the record's session settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from optroute.backends.base import Built, Description
from optroute.backends.family import BuildContext
from optroute.backends.model import ModelBackend, Runner
from optroute.backends.onnxruntime import loading, resident
from optroute.backends.onnxruntime.runner import PROVIDERS, SessionRunner
from optroute.errors import BuildFailed, InputError
from optroute.files import digest, sha256
from optroute.hardware.host import cpu_name, usable_cores
from optroute.space import Route
from optroute.workload.types import Model


@dataclass(frozen=True)
class OnnxRuntimeBackend(ModelBackend):
    name = "onnxruntime"
    title = "ONNX Runtime"
    artifact_name = "model.onnx"

    def __post_init__(self) -> None:
        for model in self.workload.models:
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

    @classmethod
    def warm_up(cls, building: bool) -> None:
        import_module("onnxruntime")

    @classmethod
    def new_config(cls) -> Any:
        options = import_module("onnxruntime").SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return options

    def describe(self) -> Description:
        version, declared = import_module("onnxruntime").__version__, self.declare(self.families, self.selection)
        environment = {"cpu": cpu_name(), "cores": usable_cores(), "onnxruntime": version, **declared.environment}
        return replace(declared, identity={"ONNX Runtime": version}, environment=environment)

    def refusal(self, model: Model) -> str | None:
        return loading.refusal(model)

    def build(self, route: Route, artifact: Path, caches: Path | None = None) -> Built:
        import onnxruntime

        with self.rewritten(route, artifact.parent) as model:
            build = BuildContext(self.workload, self.new_config())
            details = self.configure(build, route, right_on_any_cpu=True)
            build.config.optimized_model_filepath = str(artifact)
            if model.weights:
                entry = "session.optimized_model_external_initializers_file_name"
                build.config.add_session_config_entry(entry, f"{artifact.name}.data")
            try:
                onnxruntime.InferenceSession(str(model.path), build.config, providers=PROVIDERS, **build.arguments)
            except MemoryError:
                raise
            except Exception as error:  # ONNX Runtime's exceptions share no base.
                raise BuildFailed(str(error)) from error
        if any("Quant" in name or "Integer" in name or name.startswith("Q") for name in model.operators):
            from optroute.workload.model import saturation  # Other builds can do without ONNX.

            if not saturation.sums_saturate():  # Otherwise the accuracy check sees the worst case.
                saturation.make_weights_unsigned(artifact)
        return Built(digest([sha256(*sorted(artifact.parent.iterdir())), details["session"]]), details)

    def is_outdated(self, folder: Path, details: dict[str, Any]) -> bool:
        if details.get("right_on_any_cpu"):
            return False
        from optroute.workload.model.saturation import depends_on_the_cpu

        return depends_on_the_cpu(folder / self.artifact_name)

    @contextmanager
    def open(self, route: Route, artifact: Path, details: Mapping[str, Any]) -> Iterator[Runner]:
        with super().open(route, artifact, details) as runner:
            resident.forget_peak()  # Loading holds a second copy of the weights, which would hide what a run needs.
            yield runner

    @classmethod
    def for_streams(cls, details: Mapping[str, Any], streams: int) -> Mapping[str, Any]:
        """The route's threads are shared out."""
        session = details["session"]
        shares = {name: max(1, count // streams) for name, count in session.items() if name.endswith("_num_threads")}
        return {**details, "session": session | shares}

    @classmethod
    def load(cls, artifact: Path, details: Mapping[str, Any], cuda_graph: bool, plugins: Sequence[Path]) -> Runner:
        return SessionRunner(artifact, details["session"])
