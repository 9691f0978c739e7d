"""A synthetic CUDA driver with one GPU, whose memory is the host's. Its functions and enums are the real bindings'."""

import ctypes
import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

from cuda.bindings import driver as bindings

from optroute.backends.tensorrt import cuda

UUID = "01234567-89ab-cdef-0123-456789abcdef"


@dataclass
class Driver:
    version: int = 13000
    lacks: tuple = ()
    """Functions that the bindings do not find in it."""
    memory: list = field(default_factory=list)
    graph_launches: int = 0
    captured: list | None = None
    """The copies of the graph that is being captured."""

    def install(self, patch=setattr):
        patch(cuda, "driver", lambda: self)

    def __getattr__(self, name):
        real = getattr(bindings, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            if name in self.lacks:
                raise RuntimeError(f'Function "{name}" not found')
            return bindings.CUresult.CUDA_SUCCESS, self._answer(name, *arguments)

        return call

    def _answer(self, name, *arguments):
        if name.startswith("cuMemAlloc"):
            self.memory.append(ctypes.create_string_buffer(arguments[0]))
            return ctypes.addressof(self.memory[-1])
        if name.startswith("cuMemcpy"):
            return ctypes.memmove(*arguments[:3]) if self.captured is None else self.captured.append(arguments[:3])
        if name in ("cuStreamBeginCapture", "cuStreamEndCapture"):
            graph, self.captured = self.captured, [] if "Begin" in name else None
            return graph
        if name == "cuGraphInstantiate":
            return arguments[0]
        if name == "cuGraphLaunch":
            self.graph_launches += 1
            return [ctypes.memmove(*copy) for copy in arguments[0]]
        if name.startswith("cuDeviceGetUuid"):
            return SimpleNamespace(bytes=uuid.UUID(UUID).bytes)
        return {"cuDriverGetVersion": self.version, "cuDeviceGetName": b"scripted\0"}.get(name, 1)
