"""What INT8 needs to know of the samples, and the calibrations that follow from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set

from optroute.families.mixed_precision.int8 import calibrated_tensors
from optroute.families.mixed_precision.parts import input_axis
from optroute.families.mixed_precision.placement import sites_of, uses_at
from optroute.families.mixed_precision.ranges import Ranges, rounded
from optroute.families.mixed_precision.smoothing import smoothings
from optroute.families.mixed_precision.types import RESIDUAL, Calibration, Part, Site
from optroute.onnx_graph.editing import Graph


def ranges_for(graph: Graph, parts: Sequence[Part], layers: Set[str], sites: Sequence[Site]) -> Ranges:
    """The inputs of layers and of residual additions are followed channel by channel, since they can be smoothed.

    A tensor is not, if its layers take different axes for its channels.
    """
    axes = {name: -1 for site in sites if site.kind == RESIDUAL for name in uses_at(graph, site).values()}
    read = {(n.input[0], axis) for n in map(graph.producers.__getitem__, layers) if (axis := input_axis(graph, n))}
    counts = Counter(name for name, _ in read)
    axes = {name: axis for name, axis in (axes | dict(sorted(read))).items() if counts[name] < 2}
    return Ranges(graph, parts, calibrated_tensors(graph, layers, sites), axes)


def calibrations(graph: Graph, ranges: Ranges) -> list[Calibration]:
    """With whole ranges and with clipped ones, once `ranges` has observed the samples."""
    channels = ranges.channels()
    means = {name: tuple(map(rounded, held.mean.tolist())) for name, held in channels.items()}
    smoothed = smoothings(graph, sites_of(graph), channels) if channels else {}
    return [Calibration(each, means, smoothed) for each in ranges.candidates()]
