"""Keeping the values of samples out of messages."""

from __future__ import annotations

import re

_NUMBER = re.compile(r"(?<![\w./])\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w)")


def without_values(error: BaseException) -> str:
    """A runtime's message with its numbers masked, since it may quote a token or an index that it refused."""
    return _NUMBER.sub("#", str(error))
