"""Opening a delivered model by what its record says, with no study at hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from optroute.backends.base import Backend, Exclusive, Measurement, Request
from optroute.backends.model import ModelBackend, Runner


def reopen(
    backend: str, artifact: Path, details: Mapping[str, Any], cuda_graph: bool, plugins: Sequence[Path] = ()
) -> Runner:
    """`details` are those of the build. `plugins` take the place of the paths in them."""
    if backend == "onnxruntime":
        from optroute.backends.onnxruntime.runner import SessionRunner

        return SessionRunner(artifact, details["session"])

    from optroute.backends.tensorrt import library
    from optroute.backends.tensorrt.profiles import Profile
    from optroute.backends.tensorrt.runner import EngineRunner

    library.load_plugins(tuple(plugins or map(Path, details["plugins"])))
    return EngineRunner(artifact, [Profile.from_json(profile) for profile in details["profiles"]], cuda_graph)


def measure_delivered(
    backend: Backend, details: dict[str, Any], plugins: list[Path], request: Request, exclusive: Exclusive
) -> Measurement:
    """Measure a delivered file as it was built, whatever the settings say today. This runs in a worker."""
    if not isinstance(backend, ModelBackend):
        return backend.measure(request, exclusive)
    with closing(reopen(backend.name, request.artifact, details, backend.timing.cuda_graph, plugins)) as runner:
        return backend.measure_loaded(runner, request, exclusive)
