"""Whether ONNX Runtime can load a model at all."""

from __future__ import annotations

from optroute.backends.onnxruntime.runner import PROVIDERS
from optroute.workload.ort_session import reason_in
from optroute.workload.types import Model

_CURES = {
    "escapes model directory": "Copy the model and its weights into one folder with `cp -L`.",
    "Unsupported model IR version": "Upgrade onnxruntime, or save the model with a lower ir_version.",
    "official released onnx opset": "Upgrade onnxruntime, or export the model with a lower opset.",
    "Could not find an implementation": "Export the model again with an opset from 13 up and with FP32 operators.",
}


def refusal(model: Model) -> str | None:
    """Its own reason, and a cure. Optimising can remove an operator that it lacks, so both ways are tried."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        try:
            onnxruntime.InferenceSession(str(model.path), options, providers=PROVIDERS)
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base.
            reason = reason_in(error)
        else:
            return None
    cure = next((cure for sign, cure in _CURES.items() if sign in reason), "Correct that and export the model again.")
    return f"{reason} {cure}"
