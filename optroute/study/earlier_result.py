"""What an earlier run left in `best/`, and how far this run may rely on it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from optroute.errors import InputError
from optroute.record import Record
from optroute.study.events import Listener
from optroute.study.plan import Plan
from optroute.study.storage.folder import StudyFolder, is_current
from optroute.study.storage.outdated import why_outdated
from optroute.study.trial import Trial


@dataclass
class EarlierResult:
    plan: Plan
    folder: StudyFolder | None
    listener: Listener

    @cached_property
    def intact(self) -> Record | None:
        """The record, if its files are the ones that were delivered."""
        record = None
        if (folder := self.folder) is None or not self.plan.confirm:
            return None
        with suppress(InputError):
            record = folder.read_record()
        for artifact in record.artifacts() if record else ():
            if changed := artifact.first_changed(folder.best):
                self.listener.warn(f"{changed} is missing or has changed since it was delivered, so best/ is replaced.")
                return None
        return record

    @cached_property
    def valid(self) -> Record | None:
        """The intact record, if today's rules would have judged it alike."""
        if self.intact and self.folder and (why := why_outdated(self.intact, self.folder.best, self.plan)):
            self.listener.warn(f"The result in best/ {why}, so it is confirmed again.")
            return None
        return self.intact

    def settled(self, trials: Sequence[Trial]) -> Record | None:
        """The valid record, if its verdict left nothing open about the trials that it covers."""
        record = self.valid
        if not record or not record.winner or not record.is_settled or self._has_new_min_gain(record):
            return None
        return record if 1 < record.study.trials <= len(trials) else None

    def final(self, trials: Sequence[Trial], has_time: bool) -> Record | None:
        """The valid record, if it covers every trial and another confirmation could add nothing to it."""
        if self.folder and self.plan.confirm:
            self.folder.read_record()  # With nothing to search, a damaged record is reported, not replaced.
        if not (record := self.valid) or not is_current(record, trials):
            return None
        return record if not has_time or (record.confirmation.complete and not self._has_new_min_gain(record)) else None

    def _has_new_min_gain(self, record: Record) -> bool:
        asked, applied = self.plan.min_gain, record.confirmation.min_gain
        return asked is not None and record.confirmation.challenger is not None and asked != applied
