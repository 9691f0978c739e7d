"""The two knobs that say how an artifact is run under load."""

from __future__ import annotations

from optroute.space import Route

PREFIX = "serve:"
BATCH, STREAMS = f"{PREFIX}batch", f"{PREFIX}streams"


def batch_of(route: Route) -> int | None:
    """None where requests are not joined, and run at the shapes that they have."""
    return int(route[BATCH]) if BATCH in route else None


def streams_of(route: Route) -> int:
    return int(route.get(STREAMS, 1))
