"""Reference outputs from ONNX Runtime with its optimisations off. This runs in a worker."""

from __future__ import annotations

from optroute.errors import InputError
from optroute.workload import tensors
from optroute.workload.workload import Workload


def write_references(workload: Workload) -> list[str]:
    """Write the reference of each case that has none, and give notes for the user."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    names = [spec.name for spec in workload.model.outputs]
    try:
        session = onnxruntime.InferenceSession(str(workload.model.path), options, providers=["CPUExecutionProvider"])
        for case in workload.cases:
            if not case.reference.exists():
                outputs = session.run(names, tensors.load(case.inputs))
                tensors.save(case.reference, dict(zip(names, outputs, strict=True)))
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        raise InputError(
            f"ONNX Runtime cannot compute reference outputs: {error}\nGive your own with --inputs and --references."
        ) from error
    return []
