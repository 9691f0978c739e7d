"""The labels of samples' rows, and their working copies, in which nothing is pickled."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from optroute.errors import InputError
from optroute.files import sha256
from optroute.workload.tensors import as_array, reading_copy
from optroute.workload.types import Case

Labels = np.ndarray | list[Any]
"""One entry for each row."""


def as_labels(given: Any) -> Labels:
    """Arrays stay arrays, and a list of numbers becomes one. A lone value is the label of one row."""
    if hasattr(given, "__array__"):
        array = np.atleast_1d(as_array(given, "The labels"))
        if array.dtype.kind in "biufU":
            return array
        given = array.tolist()
    is_lone = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    try:
        rows = json.loads(json.dumps([given] if is_lone else list(given), default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "The labels hold something that JSON cannot. Give an array, or a list of numbers, texts, lists or dicts."
        ) from None
    is_numbers = all(isinstance(row, Number) for row in rows) and (array := np.array(rows)).dtype != object
    return array if is_numbers else rows


def save_labels(beside: Path, labels: Labels) -> Path:
    if isinstance(labels, list):
        (path := beside.with_suffix(".labels.json")).write_text(json.dumps(labels))
    else:
        np.save(path := beside.with_suffix(".labels.npy"), np.ascontiguousarray(labels), allow_pickle=False)
    return path


def load_labels(cases: Iterable[Case]) -> Labels:
    """The labels of the cases' rows, in order. They are one array if they were arrays that can be joined."""
    parts = [_load(case.labels) for case in cases if case.labels]
    if all(isinstance(part, np.ndarray) for part in parts) and len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    return [row for part in parts for row in (part.tolist() if getattr(part, "ndim", 0) == 1 else part)]


def hash_of_labels(cases: Iterable[Case]) -> str:
    """Of their content, in whatever form they were given. It is empty if there are none."""
    files = [case.labels for case in cases if case.labels]
    return sha256(*files) if files else ""


def _load(path: Path) -> Any:
    with reading_copy(path):
        return json.loads(path.read_text()) if path.suffix == ".json" else np.load(path, allow_pickle=False)
