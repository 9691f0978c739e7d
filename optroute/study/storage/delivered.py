"""A delivered result, in a study's folder or in a copy of its `best/`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.record import RECORD, Artifact, MeasuredRoute, Record, WorkloadInfo, read_record
from optroute.study.storage.folder import StudyFolder


def find_best(folder: StudyFolder) -> Path:
    """The folder itself, where it is a copy of `best/`."""
    return folder.path if not folder.exists() and (folder.path / RECORD).is_file() else folder.best


def find_record(folder: StudyFolder) -> Record | None:
    best = find_best(folder)
    return read_record(best) if (best / RECORD).exists() else None


def require_record(folder: StudyFolder) -> Record:
    if record := find_record(folder):
        return record
    if folder.exists():
        raise InputError(
            f"The study in {folder.path} has no delivered result yet. `optroute resume DIR` goes on with it, "
            "and `optroute finish DIR` delivers the best route so far."
        )
    raise InputError(
        f"There is no study in {folder.path}, and no delivered result. Give a study's folder, or a copy of its best/."
    )


@dataclass(frozen=True)
class DeliveredModel:
    """The result of a model study, whose files are the ones that were checked and timed."""

    best: Path
    record: Record
    workload: WorkloadInfo
    winner: MeasuredRoute
    artifact: Artifact

    @classmethod
    def read(cls, path: str | Path) -> DeliveredModel:
        folder = StudyFolder(path)
        best, record = find_best(folder), require_record(folder)
        if not record.workload:
            raise InputError(
                f"The study in {folder.path} did not tune a model, but a command or a function, so it has no model "
                f"to run or serve. Its result is in {best / RECORD}."
            )
        if not record.artifact or not record.winner:
            raise InputError(
                f"The study in {folder.path} delivered no model, because every route failed. "
                "`optroute show` lists the causes."
            )
        if changed := record.artifact.first_changed(best):
            raise InputError(f"{changed} is missing, or is not the file that was checked and timed. Copy it again.")
        return cls(best, record, record.workload, record.winner, record.artifact)

    @property
    def file(self) -> Path:
        return self.best / self.artifact.path
