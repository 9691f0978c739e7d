"""Flushing denormal floats to zero, for the length of one call.

ONNX Runtime sets the mode of a session's own threads. The calling thread does part of the work too, but only the
first session of a process sets its mode, and then for good, so that NumPy's results change as well.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_C = ctypes.CDLL(None)  # Python is linked with the maths library.
_Environment = ctypes.c_uint32 * 8
"""C's `fenv_t` on x86-64, which ends with the register MXCSR. ONNX Runtime flushes on no other processor."""
_FLUSH_BITS = 0x8040


@contextmanager
def flushing_denormals(is_on: bool) -> Iterator[None]:
    if platform.machine() != "x86_64":
        yield
        return
    before = _Environment()
    _C.fegetenv(before)
    _C.fesetenv(_Environment(*before[:-1], before[-1] & ~_FLUSH_BITS | is_on * _FLUSH_BITS))
    try:
        yield
    finally:
        _C.fesetenv(before)
