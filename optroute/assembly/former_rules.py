"""A study goes on under the default accuracy rule of the release that made it."""

from __future__ import annotations

import json
from collections.abc import Mapping

from optroute.accuracy.metrics import DEFAULT_METRIC, FORMER_DEFAULT_METRIC
from optroute.settings import Settings
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder


def for_resuming(settings: Settings, folder: StudyFolder | None, listener: Listener) -> Settings:
    if folder is None or not folder.has_trials():
        return settings
    kept = under_rules_of(folder.header().identity, settings)
    if kept is not settings:
        listener.note(
            f"The study keeps the accuracy rule that it was made with, {FORMER_DEFAULT_METRIC}. A new confirmation "
            f"or `optroute verify` says so if today's default, {DEFAULT_METRIC}, would refuse its result."
        )
    return kept


def under_rules_of(identity: Mapping[str, str], settings: Settings) -> Settings:
    """Where the settings leave to the default an output that the study judged by the former one, they now name it."""
    rules = json.loads(identity.get("tolerance") or "{}").get("rules", {})
    own = settings.tolerance
    former = [
        name
        for name, rule in rules.items()
        if rule["metric"] == FORMER_DEFAULT_METRIC and not (name in own and own[name].metric)
    ]
    if not former or settings.metric or settings.check_against == "nothing":
        return settings
    named = {"metric": FORMER_DEFAULT_METRIC}
    if settings.accuracy_function:  # It excludes --metric, and leaves only the outputs with a tolerance of their own.
        tables = {name: table.model_copy(update=named) if name in former else table for name, table in own.items()}
        return settings.updated({"tolerance": tables})
    return settings.updated(named)
