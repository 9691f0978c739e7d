"""Which files make up which sample."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload.samples.sources import named_files
from optroute.workload.types import MAX_SAMPLE_BYTES, Model, TensorSpec
from optroute.workload.user_files import checked_size

MOST_FILES = 100_000
WHOLE_SAMPLES = (".npz", ".json")
_ONE_TENSOR = (".npy", ".pb", ".bin", ".raw", ".dat")
_DEEPEST_FOLDER = 2

Group = Path | dict[str, Path]
"""A file of whole samples, or the file of each tensor of one sample."""


@dataclass(frozen=True)
class Side:
    """A model's inputs or its outputs."""

    word: str
    specs: tuple[TensorSpec, ...]
    others: tuple[str, ...]
    """The names on the other side. Their tensors may lie in the same place, and are passed over."""

    @classmethod
    def inputs(cls, model: Model) -> Side:
        return cls("input", model.inputs, tuple(spec.name for spec in model.outputs))

    @classmethod
    def outputs(cls, model: Model) -> Side:
        return cls("output", model.outputs, tuple(spec.name for spec in model.inputs))

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.specs]


def find_groups(sources: Sequence[str], side: Side) -> list[Group]:
    """In the order given, and within a folder in the order of the numbers in the names."""
    groups: list[Group] = []
    open_groups: dict[tuple[Path, str], dict[str, Path]] = {}
    for source in sources:
        if named := named_files(source):
            groups.append(named)
            continue
        for file in _files(Path(source), side):
            if file.suffix.lower() in WHOLE_SAMPLES:
                groups.append(file)
                continue
            name, rest = _tensor_of(file, side)
            key = file.parent, rest
            if key not in open_groups or name in open_groups[key]:
                open_groups[key] = {}
                groups.append(open_groups[key])
            open_groups[key][name] = file
    for file in files_of(groups):
        checked_size(file, "sample file", MAX_SAMPLE_BYTES, "Split it.")
    return groups


def files_of(groups: Sequence[Group]) -> list[Path]:
    return [file for group in groups for file in ([group] if isinstance(group, Path) else group.values())]


def _files(path: Path, side: Side) -> list[Path]:
    kinds = ", ".join((*WHOLE_SAMPLES, *_ONE_TENSOR))
    if not path.is_dir():
        checked_size(path, "sample file")
        if path.suffix.lower() not in (*WHOLE_SAMPLES, *_ONE_TENSOR):
            raise InputError(f"{path} is not one of {kinds}. Save it with numpy.savez, or give raw data as NAME:FILE.")
        return [path]
    found = []
    for file in _walk(path, _DEEPEST_FOLDER):
        if not _is_for_other_side(file, side):
            found.append(file)
        if len(found) > MOST_FILES:
            raise InputError(f"{path} holds over {MOST_FILES:,} sample files, which is the limit. Give a part of them.")
    if not found:
        raise InputError(f"The folder {path} holds no {side.word} files ({kinds}). Check the path.")
    # Beside arrays, a JSON file is a manifest or a tokeniser's settings.
    return [file for file in found if file.suffix.lower() != ".json"] or found


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    try:
        entries = sorted((entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=_natural_order)
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}. Check the path.") from error
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry, depth - 1) if depth else ()
        elif entry.suffix.lower() in (*WHOLE_SAMPLES, *_ONE_TENSOR):
            yield entry


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _is_for_other_side(file: Path, side: Side) -> bool:
    if file.suffix.lower() in WHOLE_SAMPLES:
        return False
    if numbered := _numbered(file):
        return numbered[0] != side.word
    return _name_in(file, [*side.names, *side.others]) not in (None, *side.names)


def _tensor_of(file: Path, side: Side) -> tuple[str, str]:
    """The tensor that a file holds, and the rest of its name, which tells the samples in one folder apart."""
    if numbered := _numbered(file):
        if numbered[1] >= len(side.specs):
            raise InputError(f"{file} has no match: the model has {len(side.specs)} {side.word}s. Check the folder.")
        return side.names[numbered[1]], ""
    if len(side.specs) == 1:
        return side.names[0], file.stem
    if name := _name_in(file, side.names):
        return name, _plain(file.stem).replace(_plain(name), "_", 1)
    raise InputError(
        f"The name of {file} does not say which {side.word} it holds. {suggestion(file.stem, side.names)} "
        "Rename it, or give it as NAME:FILE."
    )


def _numbered(file: Path) -> tuple[str, int] | None:
    """The side and position of `input_0.pb` in an ONNX test-data folder."""
    match = re.fullmatch(r"(input|output)_(\d+)\.pb", file.name)
    return (match[1], int(match[2])) if match else None


def _name_in(file: Path, names: Sequence[str]) -> str | None:
    return max((name for name in names if _plain(name) in _plain(file.stem)), key=len, default=None)


def _plain(name: str) -> str:
    """Words between underscores, since a file's name cannot hold a tensor's slashes."""
    return re.sub(r"[\W_]+", "_", f"_{name}_")
