"""A store of an older format as one of today's."""

from __future__ import annotations

import json
import sqlite3
from typing import Any

from optroute.backends.command.environment import Mask, hidden
from optroute.files import to_json
from optroute.record import FORMAT


def as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    command = settings.get("command") or {}
    return {**settings, "command": {**command, "env": hidden(command["env"])}} if command.get("env") else settings


def migrate(db: sqlite3.Connection) -> None:
    """Each step raises the number last, so a kill only repeats its work."""
    if _get(db, "format") < 2:
        _from_format_1(db)
    with db:  # Format 3 only added fields, which a study can do without.
        _put(db, "format", FORMAT)


def _from_format_1(db: sqlite3.Connection) -> None:
    """It had two forms."""
    settings = _get(db, "settings")
    if env := (settings.get("command") or {}).get("env"):
        with db:
            _mask_outputs(db, Mask(env))
            _put(db, "settings", as_stored(settings))
        db.execute("VACUUM")  # SQLite leaves what a row held before in the file's free space.
    with db:
        if _was_given_row_l2(db):
            settings = _without_row_l2(settings)
            _put(db, "settings", as_stored(settings))
        _put(db, "identity", _under_todays_default(_get(db, "identity"), settings))
        _put(db, "format", 2)


def _was_given_row_l2(db: sqlite3.Connection) -> bool:
    """Whether the first release began the study and the second resumed it, storing the former default as a choice."""
    query = "SELECT value_json FROM trial_system_attributes WHERE key = 'optroute:trial' ORDER BY trial_id"
    first = db.execute(query).fetchone()
    return bool(first) and "in_used_worker" not in json.loads(first[0]) and "settings" in _get(db, "context")


def _without_row_l2(table: dict[str, Any]) -> dict[str, Any]:
    """Beside an accuracy function, it was stored in each output's own tolerance."""
    kept = {key: value for key, value in table.items() if (key, value) != ("metric", "row-l2")}
    if table.get("accuracy_function") and "tolerance" in table:
        kept["tolerance"] = {name: _without_row_l2(own) for name, own in table["tolerance"].items()}
    return kept


def _under_todays_default(identity: dict[str, str], settings: dict[str, Any]) -> dict[str, str]:
    """The first release's default metric was row-l2, which passes broken outputs."""
    if "tolerance" not in identity or settings.get("metric"):
        return identity
    section, own = json.loads(identity["tolerance"]), settings.get("tolerance", {})
    for name, rule in section["rules"].items():
        if rule["metric"] == "row-l2" and not own.get(name, {}).get("metric"):
            rule["metric"] = "part-l2"
    return {**identity, "tolerance": to_json(section)}


def _mask_outputs(db: sqlite3.Connection, mask: Mask) -> None:
    def masked(text: str) -> str:
        value = json.loads(text)
        is_trial = isinstance(value, dict)
        return json.dumps({**value, "message": mask.text(value["message"])} if is_trial else mask.text(value))

    db.create_function("masked", 1, masked)
    db.execute("UPDATE trial_user_attributes SET value_json = masked(value_json) WHERE key IN ('log', 'message')")
    db.execute("UPDATE trial_system_attributes SET value_json = masked(value_json) WHERE key = 'optroute:trial'")


def _get(db: sqlite3.Connection, fact: str) -> Any:
    query = "SELECT value_json FROM study_system_attributes WHERE key = 'optroute:' || ?"
    return json.loads(db.execute(query, (fact,)).fetchone()[0])


def _put(db: sqlite3.Connection, fact: str, value: Any) -> None:
    db.execute("UPDATE study_system_attributes SET value_json = ? WHERE key = 'optroute:' || ?", (to_json(value), fact))
