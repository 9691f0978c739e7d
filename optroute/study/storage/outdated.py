"""Results of release 0.1 that are not safe to keep. `migration.py` brings their stores up to date."""

from __future__ import annotations

from pathlib import Path

from optroute.record import Record
from optroute.study.plan import Plan


def why_outdated(record: Record, best: Path, plan: Plan) -> str | None:
    """Why the result in `best` must be judged again, or None if its verdict stands."""
    if record.study.identity.get("tolerance") != plan.identity.get("tolerance"):
        return "was judged by an earlier accuracy rule"
    if record.optroute.startswith("0.1.") and (stale := record.corrected({"latency", *plan.objective.metrics})):
        return f"was judged by figures for {' and '.join(stale)} that could be too low"
    if record.winner and plan.backend.is_outdated(best, record.winner.build.details):
        return "could be wrong on another CPU"
    return None
