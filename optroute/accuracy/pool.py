"""The references of other samples, which tell the scale of a slice that is too short to tell its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from optroute.accuracy.comparison import Sample, Tensors, fingerprint

_PEERS = 15
_LARGEST = 2**14


class Pool:
    """Of each output and shape it keeps those with the lowest hashes, so the samples' order and copies play no part."""

    def __init__(self, outputs: Collection[str], references: Iterable[Tensors]) -> None:
        self._outputs = outputs
        self._kept: dict[tuple[str, tuple[int, ...]], dict[bytes, np.ndarray]] = defaultdict(dict)
        positions: dict[tuple[str, bytes], int] = {}
        for position, reference in enumerate(references if outputs else ()):
            for name, tensor in self._small(reference):
                kept, key = self._kept[name, tensor.shape], fingerprint(tensor)
                kept[key], positions[name, key] = tensor, position
                if len(kept) > _PEERS + 1:
                    del kept[max(kept)]
        self.sources = {positions[name, key] for (name, _), kept in self._kept.items() for key in kept}
        """The positions of the references that it keeps. Those make the same pool by themselves."""

    def with_peers(self, sample: Sample) -> Sample:
        peers = {}
        for name, tensor in self._small(sample.reference):
            kept = self._kept.get((name, tensor.shape), {})
            peers[name] = [kept[key] for key in sorted(kept.keys() - {fingerprint(tensor)})[:_PEERS]]
        return sample._replace(peers=peers)

    def _small(self, reference: Tensors) -> list[tuple[str, np.ndarray]]:
        return [(name, each) for name, each in reference.items() if name in self._outputs and each.size <= _LARGEST]
