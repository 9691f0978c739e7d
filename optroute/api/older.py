"""What `--from` points at."""

from __future__ import annotations

from pathlib import Path

from optroute.space import Space
from optroute.study.prior import Prior, from_study


def read_prior(path: Path, space: Space, identity: dict[str, str]) -> Prior:
    return from_study(path, space, identity)
