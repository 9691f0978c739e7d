"""A delivered ONNX model in Triton's ONNX Runtime backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from optroute.errors import InputError
from optroute.exporters.triton.config import DYNAMIC, Serving, Tensor
from optroute.exporters.triton.text_format import Symbol, map_field
from optroute.study.storage.delivered import DeliveredModel
from optroute.workload.types import TensorSpec

_NO_GRAPH_OPTIMISATION = 2
"""The delivered graph is optimised already, and was timed with no further rewrites."""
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
    model, session = read_model(delivered.file), delivered.winner.build.details["session"]
    parameters = {parameter: session[name] for name, parameter in _PARAMETERS.items() if name in session}
    parameters["execution_mode"] = session["execution_mode"] == "ORT_PARALLEL"
    settings = {
        "instance_group": {"kind": Symbol("KIND_CPU"), "count": 1},
        "optimization": {"graph": {"level": _NO_GRAPH_OPTIMISATION}},
        "parameters": map_field({name: {"string_value": str(int(value))} for name, value in parameters.items()}),
    }
    return Serving(
        backend="onnxruntime",
        file_name="model.onnx",
        inputs=list(map(_tensor, model.inputs)),
        outputs=list(map(_tensor, model.outputs)),
        traffic=delivered.workload.traffic,
        largest=delivered.workload.range["max"],
        settings=settings,
        batches_unasked=True,
        notes=list(_notes(session, delivered.record.environment)),
    )


def _tensor(spec: TensorSpec) -> Tensor:
    if spec.dims is None:
        raise InputError(
            f"Triton needs the rank of every tensor, and the model declares none for {spec.name!r}. "
            "Declare its shape in the model, with names for the sizes that vary, and tune that."
        )
    kind, is_float = spec.domain.kind, "float" in spec.dtype
    needs_more = kind in ("one", "reshape") or (kind in ("positive", "length") and not is_float)
    dims = tuple(dim if isinstance(dim, int) else DYNAMIC for dim in spec.dims)
    return Tensor(spec.name, spec.dtype, dims, takes_zeros=not needs_more)


def _notes(session: dict[str, Any], environment: dict[str, Any]) -> Iterator[str]:
    yield (
        f"The graph was optimised by ONNX Runtime {environment['onnxruntime']} for this CPU: {environment['cpu']}. "
        "Serve it with that version or a later one, on the same kind of CPU."
    )
    entries = session["config_entries"].items()
    if lost := [f"{entry}={value}" for entry, value in entries if value != str(int(entry in _ON_BY_DEFAULT))]:
        yield (
            f"Triton cannot set {', '.join(lost)}, with which the model was timed, so it may be slower there. "
            "To search only what Triton can set, tune with --exclude allow_spinning --exclude disable_prepacking "
            "--exclude denormal_as_zero --exclude dynamic_block_base."
        )
