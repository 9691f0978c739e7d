"""All the places of one model that have another form."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from optroute.families.graph.attention import find_attention
from optroute.families.graph.folding import folded
from optroute.families.graph.readouts import find_readouts
from optroute.families.graph.sites import Sites
from optroute.onnx_graph.editing import Graph


def find_sites(path: Path) -> Sites:
    """Branches and loops are left as they are."""
    graph = Graph.load(path)
    model = folded(graph)
    values = ir.convenience.create_value_mapping(model.graph)
    ranks = {name: len(value.shape) for name, value in values.items() if value.shape is not None}
    return Sites(tuple(find_attention(graph, model)), tuple(find_readouts(graph, ranks)))
