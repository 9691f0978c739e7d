"""Which nodes of an ONNX graph depend on which, also through branches and loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from onnx import NodeProto

from optroute.onnx_graph.walking import bodies


def reads(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and what its branches and loops read from outside."""
    yield from node.input
    for body in bodies(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        read = (*(name for inner in body.node for name in reads(inner)), *(value.name for value in body.output))
        yield from (name for name in read if name not in own)


def needed_for(outputs: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes that the outputs depend on, in order."""
    needed, found = set(outputs), []
    for node in reversed(in_order(nodes)):
        if needed.intersection(node.output):
            needed.update(filter(None, reads(node)))
            found.append(node)
    return found[::-1]


def upstream(name: str, producers: Mapping[str, NodeProto]) -> list[NodeProto]:
    """The nodes that one tensor depends on, in order. It does not look at the rest of the graph."""
    found: dict[int, NodeProto] = {}
    waiting = [name]
    while waiting:
        if (node := producers.get(waiting.pop())) and id(node) not in found:
            found[id(node)] = node
            waiting.extend(reads(node))
    return in_order(list(found.values()))


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes, each after those that it reads. Runtimes take a file in any order, so exporters write some."""
    positions = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    sources = [[positions[name] for name in reads(node) if name in positions] for node in nodes]
    if all(source < position for position, own in enumerate(sources) for source in own):
        return list(nodes)
    return [nodes[position] for position in TopologicalSorter(dict(enumerate(sources))).static_order()]
