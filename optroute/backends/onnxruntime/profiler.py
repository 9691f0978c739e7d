"""A session's time by node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from optroute.accuracy.gate import Tensors
from optroute.backends.layers import Layer, profiled_runs, typical_run
from optroute.backends.onnxruntime.runner import SessionRunner

_SUFFIX = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
"""Their time is that of the nodes inside them, which have events of their own."""


def time_nodes(model: Path, settings: dict[str, Any], inputs: Tensors, scratch: Path) -> Sequence[Layer]:
    with (
        TemporaryDirectory(dir=scratch) as folder,
        closing(SessionRunner(model, settings, Path(folder, "profile"))) as runner,
    ):
        for _ in profiled_runs():
            runner.run(inputs)
        events = json.loads(runner.end_profiling().read_bytes(), strict=False)
    runs: list[list[Layer]] = [[]]
    for event in events:  # Each is written as it ends, so a run's own follows those of its nodes.
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith(_SUFFIX) and (kind := event["args"]["op_name"]) not in _CONTROL_FLOW:
            runs[-1].append(Layer(event["name"].removesuffix(_SUFFIX), kind, event["dur"] / 1000))
    return typical_run(runs[:-1])
