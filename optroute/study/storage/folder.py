"""A study's folder: what lies where, and who may write."""

from __future__ import annotations

import errno
import fcntl
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from optroute.errors import MACHINE_ERRNOS, InputError, MachineFault
from optroute.files import absolute, recover_folder, write_atomically
from optroute.progress import Step
from optroute.record import RECORD, Record, read_record, remove_env_values
from optroute.study.storage.sqlite import Database
from optroute.study.storage.store import Header
from optroute.study.trial import Trial


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        if not str(path).strip():  # As a shell gives for a variable that is not set.
            raise InputError("The name of the study's folder is empty. Give one, or . for the current folder.")
        self.path = absolute(path)
        self.database = self.path / "study.db"
        self.best = self.path / "best"
        self.builds = self.path / "builds"
        self.caches = self.path / "caches"
        self._spent = self.path / "spent"
        self._set_up_time = self.path / ".spent-setting-up"
        self._step = self.path / ".step"
        self._lock = self.path / ".lock"

    def exists(self) -> bool:
        return os.path.lexists(self.database)

    def open(self, check: bool = False) -> Database:
        if not self.exists():
            if self.is_running():
                raise InputError(f"The study in {self.path} is still setting up, and has no trials yet. Wait for it.")
            raise InputError(f"There is no study in {self.path}. Check the path, or start one with `optroute tune`.")
        return Database(self.database, check)

    def header(self) -> Header:
        with closing(self.open()) as store:
            return store.header

    def has_trials(self) -> bool:
        """Until it has, a study is bound to nothing, so that a mistake found in its first run can be corrected."""
        if not self.exists():
            return False
        with closing(self.open()) as store:
            return bool(store.trials)

    def analysis(self) -> dict[str, Any]:
        """What an earlier run has learnt from the samples. Until a study has trials, its settings may yet change."""
        if not self.has_trials():
            return {}
        with closing(self.open()) as store:
            return store.state.get("analysis", {})

    def check_usable(self) -> None:
        """Whether a study could be started or resumed here. Nothing is written."""
        nearest = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            cause = "it is read-only" if nearest.is_dir() else "it is not a folder"
            raise InputError(f"Cannot write to {nearest}: {cause}. Give another --study folder.")
        if self.exists():
            self.open(check=True).close()
        elif own := [entry.name for entry in (self.best, self.builds, self.caches, self._spent) if entry.exists()]:
            raise InputError(f"{self.path} holds no study, but has its own {own[0]!r}. Give an empty --study folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The kernel holds the lock, so it goes when its process does."""
        self.check_usable()  # A study that cannot be read must not even get a lock file.
        is_new = not self.path.exists()
        lock = FileLock(self._lock, timeout=0.5)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise self.taken() from error
        except OSError as error:
            if error.errno in MACHINE_ERRNOS and error.errno != errno.EROFS:
                raise MachineFault(f"Cannot write to {self.path}: {error.strerror}. Check its disk.") from error
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Give another --study folder.") from error
        try:
            recover_folder(self.best)
            for torn in (*self.path.glob(".*spent*.partial"), *self.caches.glob(".*.partial")):
                torn.unlink()
            for torn in (*self.best.glob(f".{RECORD}.*.partial"), *self.path.glob("..step.*.partial")):
                torn.unlink()
            self._step.unlink(missing_ok=True)
            remove_env_values(self.best)
            yield
        finally:
            if not self.exists():
                self._lock.unlink(missing_ok=True)
            lock.release()
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    def taken(self) -> InputError:
        return InputError(f"Another optroute is running the study in {self.path}. Wait for it, or stop it.")

    def is_running(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def setting_up(self) -> Iterator[Callable[[Step], None]]:
        """Gives a function that puts a step's name where `step` finds it. The caller holds the lock."""

        def publish(step: Step) -> None:
            if step.doing != self._read_step():
                with suppress(OSError):  # A full disk is noticed where it matters more.
                    write_atomically(self._step, step.doing.encode())

        try:
            yield publish
        finally:
            self._step.unlink(missing_ok=True)

    def step(self) -> str | None:
        """What a run is doing while it sets up, and None at any other time."""
        return (self._read_step() or (None if self.exists() else "setting up")) if self.is_running() else None

    def _read_step(self) -> str | None:
        with suppress(OSError, ValueError):
            return self._step.read_text()
        return None

    def read_spent(self, trials: Sequence[Trial] = ()) -> float:
        """The trials tell it too, should its file be lost."""
        return max(_read_seconds(self._spent) + self.read_set_up_time(), trials[-1].spent if trials else 0.0)

    def write_spent(self, seconds: float) -> None:
        """The whole of it, which takes in the seconds of set-up."""
        write_atomically(self._spent, f"{seconds:.3f}\n".encode())
        self.write_set_up_time(0)

    def read_set_up_time(self) -> float:
        """The seconds of runs that never got past their set-up."""
        return _read_seconds(self._set_up_time)

    def write_set_up_time(self, seconds: float) -> None:
        if seconds:
            write_atomically(self._set_up_time, f"{seconds:.3f}\n".encode())
        else:
            self._set_up_time.unlink(missing_ok=True)

    def read_record(self) -> Record | None:
        return read_record(self.best) if (self.best / RECORD).exists() else None


def _read_seconds(file: Path) -> float:
    with suppress(OSError, ValueError):
        if 0 <= (seconds := float(file.read_text())) < math.inf:
            return seconds
    return 0.0


def is_current(record: Record | None, trials: Sequence[Trial]) -> bool:
    """Whether there is a record, and no trial has finished since."""
    return record is not None and record.study.trials == len(trials)
