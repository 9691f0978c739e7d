"""The store as one Optuna study in SQLite.

Optuna makes the tables, and rows go in directly: one transaction for each finished trial. So no trial is ever
RUNNING, a kill cannot tear one, and neither writing nor reading slows down with the number of knobs as Optuna's do.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Set
from contextlib import closing, contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, TypeVar

from optroute.accuracy.gate import accuracy_text
from optroute.errors import InputError, MachineFault
from optroute.files import to_json
from optroute.objective import Objective
from optroute.record import FORMAT
from optroute.space import Space
from optroute.study.storage.migration import as_stored, migrate
from optroute.study.storage.store import Header, Store
from optroute.study.trial import Trial

_PREFIX = "optroute:"
_TRIAL_ATTRIBUTE = "optroute:trial"
_TRIAL_TABLES = ("trial_params", "trial_values", "trial_user_attributes", "trial_system_attributes", "trials")
_BUSY_SECONDS = 120
_BUSY_STEP_SECONDS = 1
"""SQLite waits without letting Python see a signal, so it waits in steps."""
_Result = TypeVar("_Result")


class Database(Store):
    def __init__(self, path: Path, check: bool = False) -> None:
        """Read a stored study. With `check`, look for damage in the parts that are not read, too.

        One of an older format is read from a migrated copy in memory. Its file is migrated by the first write.
        """
        self._path = path
        try:
            # Only a connection that may write can roll back the commit that a kill cut short.
            mode = "rw" if os.access(path, os.W_OK) else "ro"
            self._file = sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", _BUSY_STEP_SECONDS, uri=True)
            self._connection = self._file
            self._when_free(lambda: self._load(check))
        except InputError:
            raise
        except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
            if any(sign in str(error) for sign in ("disk I/O error", "disk is full")):
                raise MachineFault(f"Cannot read {path}: {error}") from error
            raise InputError(
                f"{path} is damaged or is not an optroute study ({error}). It was left untouched. "
                "Restore it from a copy, or give another --study folder."
            ) from error

    @classmethod
    def create(cls, path: Path, header: Header, **state: Any) -> Database:
        from optuna.exceptions import StorageInternalError
        from sqlalchemy.exc import SQLAlchemyError

        partial = path.with_name(f".{path.name}.partial")
        for leftover in path.parent.glob(f"{partial.name}*"):
            leftover.unlink()
        try:
            _write_empty_study(partial, header, _without_secrets(state))
        except (SQLAlchemyError, StorageInternalError) as error:
            raise MachineFault(f"Cannot write to {path}: {error.__cause__}") from error
        partial.replace(path)
        return cls(path)

    def next_number(self) -> int:
        query = "SELECT COALESCE(MAX(number) + 1, 0) FROM trials"
        return self._when_free(lambda: self._connection.execute(query).fetchone()[0])

    def add(self, trial: Trial, log: str = "") -> None:
        ended = datetime.now(timezone.utc).replace(tzinfo=None)
        times = [when.isoformat(" ", "microseconds") for when in (ended - timedelta(seconds=trial.seconds), ended)]
        shown = {"failure": trial.failure, "message": trial.message, "log": log, "metrics": trial.metrics}
        shown["error"] = _error_text(trial)
        with self._transaction() as db:
            row = db.execute(
                "INSERT INTO trials (number, study_id, state, datetime_start, datetime_complete) "
                "VALUES (?, ?, ?, ?, ?)",
                (trial.number, self._study, "PRUNED" if trial.failure else "COMPLETE", *times),
            ).lastrowid
            db.executemany(
                "INSERT INTO trial_params (trial_id, param_name, param_value, distribution_json) VALUES (?, ?, ?, ?)",
                [(row, name, index, json) for (name, json), index in zip(self._distributions, trial.key, strict=True)],
            )
            db.executemany(
                "INSERT INTO trial_values (trial_id, objective, value, value_type) VALUES (?, ?, ?, 'FINITE')",
                [(row, goal, value) for goal, value in enumerate(trial.values)],
            )
            db.executemany(
                "INSERT INTO trial_user_attributes (trial_id, key, value_json) VALUES (?, ?, ?)",
                [(row, key, to_json(value)) for key, value in shown.items() if value],
            )
            db.execute(
                "INSERT INTO trial_system_attributes (trial_id, key, value_json) VALUES (?, ?, ?)",
                (row, _TRIAL_ATTRIBUTE, to_json({k: v for k, v in vars(trial).items() if k != "space"})),
            )
        super().add(trial)

    def retract(self, numbers: Set[int]) -> None:
        rows = [(number,) for number in numbers]
        with self._transaction() as db:
            for table in _TRIAL_TABLES:
                db.executemany(
                    f"DELETE FROM {table} WHERE trial_id IN (SELECT trial_id FROM trials WHERE number = ?)", rows
                )
        super().retract(numbers)

    def put(self, **facts: Any) -> None:
        facts = _without_secrets(facts)
        with self._transaction() as db:
            db.executemany(
                "INSERT OR REPLACE INTO study_system_attributes (study_id, key, value_json) VALUES (?, ?, ?)",
                [(self._study, _PREFIX + key, to_json(value)) for key, value in facts.items()],
            )
        super().put(**facts)

    def logs(self) -> dict[int, str]:
        """The tail of each failed trial's output, by trial number."""
        query = "SELECT number, value_json FROM trials JOIN trial_user_attributes USING (trial_id) WHERE key = 'log'"
        rows = self._when_free(lambda: self._connection.execute(query).fetchall())
        return {number: json.loads(log) for number, log in rows}

    def close(self) -> None:
        self._connection.close()
        self._file.close()

    def _load(self, check: bool) -> None:
        if (found := self._facts()["format"]) > FORMAT:
            raise InputError(
                f"{self._path} has format {found}, and this optroute reads up to {FORMAT}. It was left untouched. "
                "Upgrade optroute."
            )
        if check and (finding := self._connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding)
        if found < FORMAT:
            self._connection = sqlite3.connect(":memory:")
            self._file.backup(self._connection)
            migrate(self._connection)
        facts = self._facts()
        del facts["format"]
        space, objective = Space.from_json(facts.pop("space")), Objective.parse(**facts.pop("objective"))
        super().__init__(Header(space, objective, facts.pop("backend"), facts.pop("identity")))
        self.state = facts
        self._distributions = [
            (knob.name, json.dumps({"name": "CategoricalDistribution", "attributes": {"choices": knob.values}}))
            for knob in space
        ]
        query = "SELECT value_json FROM trial_system_attributes WHERE key = ? ORDER BY trial_id"
        with closing(self._connection.execute(query, (_TRIAL_ATTRIBUTE,))) as cursor:
            stored = [json.loads(text) for (text,) in cursor.fetchall()]
        self.trials = [
            Trial(space=space, **{**fields, **{name: tuple(fields[name]) for name in ("key", "values", "costs")}})
            for fields in stored
        ]

    def _facts(self) -> dict[str, Any]:
        query = f"SELECT study_id, key, value_json FROM study_system_attributes WHERE key GLOB '{_PREFIX}*'"
        rows = self._connection.execute(query).fetchall()
        self._study = rows[0][0]
        return {key.removeprefix(_PREFIX): json.loads(value) for _, key, value in rows}

    def _when_free(self, use: Callable[[], _Result]) -> _Result:
        for _ in range(_BUSY_SECONDS // _BUSY_STEP_SECONDS):
            try:
                return use()
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise
        raise MachineFault(f"Another program keeps {self._path} locked. Close it.")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is not self._file:
                self._when_free(lambda: migrate(self._file))
                self._connection.close()
                self._connection = self._file
            with self._connection:
                self._when_free(lambda: self._connection.execute("BEGIN EXCLUSIVE"))
                yield self._connection
        except sqlite3.OperationalError as error:
            raise MachineFault(f"Cannot write to {self._path}: {error}") from error


def _error_text(trial: Trial) -> str | None:
    """The trial's check of accuracy in words, for optuna-dashboard. A failed check is the trial's message."""
    if trial.failure == "accuracy":
        return trial.message
    return accuracy_text(trial.accuracy) if trial.accuracy and trial.accuracy.get("outputs") else None


def _without_secrets(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: as_stored(value) if key == "settings" else value for key, value in facts.items()}


def _write_empty_study(path: Path, header: Header, state: dict[str, Any]) -> None:
    import optuna
    from optuna.study import StudyDirection

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    # The path stays out of the URL, where ? and % would mean something.
    storage = optuna.storages.RDBStorage("sqlite://", {"creator": lambda: sqlite3.connect(path)})
    goals = header.objective.goals
    study = storage.create_new_study(
        [StudyDirection.MAXIMIZE if goal.maximise else StudyDirection.MINIMIZE for goal in goals], "optroute"
    )
    optuna.logging.set_verbosity(verbosity)
    fixed = {"space": header.space.to_json(), "objective": header.objective.to_json()}
    facts = {"format": FORMAT, **fixed, "backend": header.backend, "identity": header.identity, **state}
    for key, value in facts.items():
        storage.set_study_system_attr(study, _PREFIX + key, value)
    storage.remove_session()
    storage.engine.dispose()
