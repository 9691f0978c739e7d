"""A session's time by node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from optroute.backends.layers import Layer, typical_run

_SUFFIX = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
"""Their time is that of the nodes inside them, which have events of their own."""


def typical_nodes(profile: Path) -> Sequence[Layer]:
    """From the file that the profiler wrote."""
    events = json.loads(profile.read_bytes(), strict=False)
    runs: list[list[Layer]] = [[]]
    for event in events:  # Each is written as it ends, so a run's own follows those of its nodes.
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith(_SUFFIX) and (kind := event["args"]["op_name"]) not in _CONTROL_FLOW:
            runs[-1].append(Layer(event["name"].removesuffix(_SUFFIX), kind, event["dur"] / 1000))
    return typical_run(runs[:-1])
