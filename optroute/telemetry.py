"""Some libraries report their use to their makers, unless a variable is set before they are imported."""

import os
import sys

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}


def turn_telemetry_off() -> None:
    """Every worker and every command inherits this."""
    if "onnxruntime" in sys.modules and not os.environ.get("ORT_DISABLE_TELEMETRY"):
        sys.modules["onnxruntime"].disable_telemetry_events()  # It is too late for the variable in this process.
    os.environ.update({name: off for name, off in NO_TELEMETRY.items() if not os.environ.get(name)})
