"""Which files make up which sample, and an account of that for the user."""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from optroute.errors import InputError
from optroute.text import counted
from optroute.workload.samples.folder import MOST_FILES, Folder, too_many, unclear_tensor
from optroute.workload.samples.formats import SUFFIXES, WHOLE_SAMPLES
from optroute.workload.samples.names import NameReader, Naming, Side, Words, natural_order, pattern_of
from optroute.workload.samples.raw_data import refuse_raw_data
from optroute.workload.samples.sources import named_files
from optroute.workload.types import MAX_SAMPLE_BYTES
from optroute.workload.user_files import checked_size

_MOST_LISTED = 4

Group = Path | dict[str, Path]
"""A file of whole samples, or the file of each tensor of one sample."""


@dataclass
class Listing:
    groups: list[Group] = field(default_factory=list)
    """In the order given, and within a folder in the order of the numbers in the names."""
    names: list[Words] = field(default_factory=list)
    """What tells each group from the next, for those that were found in a folder or by a pattern."""
    skipped: dict[Path, str] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        return [file for group in self.groups for file in ([group] if isinstance(group, Path) else group.values())]

    @property
    def tensor_files(self) -> dict[Path, str]:
        return {file: name for group in self.groups if isinstance(group, dict) for name, file in group.items()}

    def describe(self) -> str:
        """Such as `24 files: ids_0.npy and 11 more as 'ids', mask_0.npy and 11 more as 'mask'`."""
        tensors = self.tensor_files
        uses = {file: f" as {tensors[file]!r}" if file in tensors else "" for file in self.files}
        return _listed(uses) if len(uses) == 1 else f"{counted(len(uses), 'file')}: {_listed(uses)}"


def find_groups(
    sources: Sequence[str], side: Side, taken: Collection[Path], require_time: Callable[[], None]
) -> Listing:
    """Files that are `taken` are passed over in a folder."""
    listing, reader = Listing(), NameReader(side)
    open_groups: dict[tuple[Path, tuple[str, ...]], dict[str, Path]] = {}
    for source in sources:
        if named := named_files(source):
            listing.groups.append(named)
            continue
        root, files = _files(Path(source), side, taken, listing, require_time)
        for file, naming in files.items():
            if file.suffix.lower() in WHOLE_SAMPLES:
                group: Group = file
            elif naming.tensor is None:
                raise unclear_tensor(file, side)
            else:
                key = root.parent if reader.tensor_of_folder(root) == naming.tensor else root, naming.rest
                if key in open_groups and naming.tensor not in open_groups[key]:
                    open_groups[key][naming.tensor] = file
                    continue
                group = open_groups[key] = {naming.tensor: file}
            listing.groups.append(group)
            if str(file) != source:
                listing.names.append(naming.rest)
    for file in listing.files:
        require_time()
        checked_size(file, "sample file", MAX_SAMPLE_BYTES, "Split it.")
    return listing


def paired(inputs: Listing, references: Listing) -> Listing:
    """The references in the order of their samples. Unless their names are the same, they pair as they come."""
    if not len(inputs.names) == len(inputs.groups) == len(references.names) == len(references.groups):
        return references
    by_name = dict(zip(references.names, references.groups, strict=True))
    if len(by_name) == len(references.groups) and set(by_name) == set(inputs.names):
        return replace(references, groups=[by_name[name] for name in inputs.names], names=inputs.names)
    if (at := _first_misfit(inputs.names, references.names)) is not None:
        sample, reference = (Listing([side.groups[at]]).files[0] for side in (inputs, references))
        raise InputError(
            f"In the order of their names, {reference} would be the reference for {sample}. "
            "A file is missing or misnumbered: give each sample and its reference the same name or number."
        )
    return references


def _first_misfit(own: list[Words], theirs: list[Words]) -> int | None:
    """A gap on one side would shift every later reference. One side may count from 0 and the other from 1."""
    numbers = [[int(word) for word in name if word.isdecimal()] for name in (*own, *theirs)]
    if all(len(each) == 1 for each in numbers):
        shifts = [other[0] - one[0] for one, other in zip(numbers, numbers[len(own) :], strict=False)]
        return next((at for at, shift in enumerate(shifts) if shift != shifts[0]), None)
    shared = set(own) & set(theirs)
    return next((at for at, name in enumerate(own) if name in shared and name != theirs[at]), None)


def describe_skipped(skipped: Mapping[Path, str]) -> str:
    return _listed({file: f" ({reason})" for file, reason in skipped.items()})


def _listed(remarks: Mapping[Path, str]) -> str:
    """Files with one remark count together, and are told apart by their names while that stays short."""
    for by_name in (True, False):
        alike = defaultdict(list)
        for file, remark in remarks.items():
            alike[remark, pattern_of(file.name) if by_name else ""].append(file.name)
        if len(alike) <= _MOST_LISTED:
            break
    parts = [
        f"{first}{f' and {len(others):,} more' if others else ''}{remark}"
        for (remark, _), (first, *others) in alike.items()
    ]
    more = sum(map(len, list(alike.values())[2 * _MOST_LISTED :]))
    return ", ".join(parts[: 2 * _MOST_LISTED]) + (f", and {counted(more, 'other file')}" if more else "")


def _files(
    path: Path, side: Side, taken: Collection[Path], listing: Listing, require_time: Callable[[], None]
) -> tuple[Path, dict[Path, Naming]]:
    """The folder that the source starts in, and its files."""
    if path.is_dir():
        folder = Folder(path, side, taken, require_time)
        if not folder.used:
            if side.word == "input":
                refuse_raw_data(path, folder.skipped)
            skipped = f" Skipped: {describe_skipped(folder.skipped)}." if folder.skipped else ""
            raise InputError(
                f"The folder {path} holds no {side.word} files ({', '.join(SUFFIXES)}).{skipped} Check the path, "
                f"or name the files by a pattern, as in {side.flag} '{path / '*.npy'}'."
            )
        listing.skipped |= folder.skipped
        return path, folder.used
    if os.path.lexists(path) or "*" not in str(path):
        return path.parent, _named([path], path.parent, side, require_time)
    root = next(folder for folder in path.parents if "*" not in str(folder))
    matches = glob.iglob(glob.escape(str(path)).replace("[*]", "*"))  # noqa: PTH207 (hidden files stay out)
    files = natural_order(map(Path, islice(matches, MOST_FILES + 1)))
    if not files:
        raise InputError(f"No file matches the pattern {path}. Check the path.")
    if len(files) > MOST_FILES:
        raise too_many(path)
    return root, _named(files, root, side, require_time)


def _named(files: Iterable[Path], root: Path, side: Side, require_time: Callable[[], None]) -> dict[Path, Naming]:
    """Files that the user named are used, whatever they are called."""
    reader, namings = NameReader(side), {}
    for file in files:
        require_time()
        checked_size(file, "sample file")
        if file.suffix.lower() not in SUFFIXES:
            if side.word == "input":
                refuse_raw_data(root, [file])
            raise InputError(
                f"{file} is not one of {', '.join(SUFFIXES)}. Save the tensors that the model takes with numpy.savez, "
                "or give raw data as NAME:FILE, or a function that yields samples as --inputs FILE.py:NAME."
            )
        naming = reader.read(file, root)
        namings[file] = replace(naming, tensor=naming.tensor or reader.tensor_of_folder(root))
    return namings
