"""Run a delivered model with ONNX Runtime alone, as it was timed.

Keep model.onnx.data, if there is one, beside the model. Set ORT_DISABLE_TELEMETRY=1, as optroute does.

If the route has `denormal_as_zero`, make this the first session of its process, and run it on the thread that made it.
ONNX Runtime flushes denormals on no other calling thread, and that one stays so, for NumPy too.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime as ort


def run(best: Path, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    record = json.loads((best / "record.json").read_bytes())
    settings, options = dict(record["deploy"]["session"]), ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, settings.pop("graph_optimization_level"))
    options.execution_mode = getattr(ort.ExecutionMode, settings.pop("execution_mode"))
    for key, value in settings.pop("config_entries").items():
        options.add_session_config_entry(key, value)
    for name, value in settings.items():
        setattr(options, name, value)

    session = ort.InferenceSession(best / record["artifact"]["path"], options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
