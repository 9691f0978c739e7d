"""A delivered ONNX model in Triton's ONNX Runtime backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from optroute.backends.onnxruntime.backend import OnnxRuntimeBackend
from optroute.backends.onnxruntime.runner import DISABLED_ENTRY
from optroute.backends.serving import streams_of
from optroute.errors import InputError
from optroute.exporters.triton.config import DYNAMIC, Serving, Tensor, timed_traffic
from optroute.exporters.triton.text_format import Symbol, map_field
from optroute.study.storage.delivered import DeliveredModel
from optroute.workload.types import TensorSpec

_ALL_REWRITES, _NO_REWRITES = 0, 2
_PARAMETERS = {
    "intra_op_num_threads": "intra_op_thread_count",
    "inter_op_num_threads": "inter_op_thread_count",
    "enable_cpu_mem_arena": "enable_mem_arena",
    "enable_mem_pattern": "enable_mem_pattern",
}
_ON_BY_DEFAULT = ("session.intra_op.allow_spinning",)


def onnx_serving(delivered: DeliveredModel) -> Serving:
    from optroute.workload.model.read import read_model  # ONNX takes half a second to import.

    # Triton holds the configuration to the file, whose types may be a variant's.
    model, streams = read_model(delivered.file), streams_of(delivered.winner.route)
    session = OnnxRuntimeBackend.for_streams(delivered.winner.build.details, streams)["session"]
    parameters = {parameter: session[name] for name, parameter in _PARAMETERS.items() if name in session}
    parameters["execution_mode"] = session["execution_mode"] == "ORT_PARALLEL"
    # Triton cannot leave single rewrites out, and one that the route has turned off may give wrong results.
    needs_layout = session["graph_optimization_level"] == "ORT_ENABLE_ALL"
    gets_layout = needs_layout and not any(name.startswith("optimizer:") for name in delivered.winner.changes)
    settings = {
        "instance_group": {"kind": Symbol("KIND_CPU"), "count": streams},
        "optimization": {"graph": {"level": _ALL_REWRITES if gets_layout else _NO_REWRITES}},
        "parameters": map_field({name: {"string_value": str(int(value))} for name, value in parameters.items()}),
    }
    return Serving(
        backend="onnxruntime",
        file_name="model.onnx",
        inputs=list(map(_tensor, model.inputs)),
        outputs=list(map(_tensor, model.outputs)),
        traffic=timed_traffic(delivered),
        largest=delivered.workload.range["max"],
        settings=settings,
        notes=list(_notes(session, delivered.record.environment, needs_layout and not gets_layout)),
    )


def _tensor(spec: TensorSpec) -> Tensor:
    if spec.dims is None:
        raise InputError(
            f"Triton needs the rank of every tensor, and the model declares none for {spec.name!r}. "
            "Declare its shape in the model, with names for the sizes that vary, and tune that."
        )
    return Tensor(spec.name, spec.dtype, tuple(dim if isinstance(dim, int) else DYNAMIC for dim in spec.dims))


def _notes(session: dict[str, Any], environment: dict[str, Any], lacks_layout: bool) -> Iterator[str]:
    yield (
        f"The graph was optimised by ONNX Runtime {environment['onnxruntime']} for this CPU: {environment['cpu']}. "
        "Serve it with that version or a later one. Its speed holds for that kind of CPU."
    )
    if lacks_layout:
        yield (
            "Triton cannot turn single optimisers off, so it runs none, and convolutions may be slower than timed. "
            "To avoid that, tune with --exclude 'optimizer:*'."
        )
    entries = (item for item in session["config_entries"].items() if item[0] != DISABLED_ENTRY)
    if lost := [f"{entry}={value}" for entry, value in entries if value != str(int(entry in _ON_BY_DEFAULT))]:
        yield (
            f"Triton cannot set {', '.join(lost)}, with which the model was timed, so it may be slower there. "
            "To search only what Triton can set, tune with --exclude allow_spinning --exclude disable_prepacking "
            "--exclude denormal_as_zero --exclude dynamic_block_base."
        )
