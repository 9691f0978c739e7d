"""Keeping the values of samples out of messages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from optroute.errors import Crashed, OptrouteError

_NUMBER = re.compile(r"(?<![\w./])\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w)")


def without_values(error: BaseException) -> str:
    """A runtime's message with its numbers masked, since it may quote a token or an index that it refused."""
    return _NUMBER.sub("#", str(error))


@contextmanager
def keeping_values_out() -> Iterator[None]:
    """A runtime's own errors would otherwise go to the store as they are."""
    try:
        yield
    except (OptrouteError, MemoryError, OSError):
        raise
    except Exception as error:
        raise Crashed(f"{type(error).__name__}: {without_values(error)}") from None
