"""Which files of a folder are samples, going by their names first and by their shapes where names leave doubt.

A file that is named after a tensor holds that tensor. Otherwise words such as `output`, `golden` and `input` tell the
sides apart, and then files whose shape does not fit are skipped. A folder that still leaves a choice is refused.
"""

from __future__ import annotations

import math
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.workload.samples import formats
from optroute.workload.samples.names import NameReader, Naming, Side, natural_order, pattern_of
from optroute.workload.tensors import bits, numpy_type
from optroute.workload.types import TensorSpec

MOST_FILES = 100_000
_DEEPEST_FOLDER = 2


@dataclass(eq=False)
class _Series:
    """Files for one tensor whose paths differ only in their numbers. They are used or skipped together."""

    namings: dict[Path, Naming] = field(default_factory=dict)

    @property
    def first(self) -> Path:
        return next(iter(self.namings))

    @property
    def naming(self) -> Naming:
        return self.namings[self.first]

    def fits(self, specs: Collection[TensorSpec]) -> bool:
        return any(_could_hold(file, spec) for file in self.namings for spec in specs)


class Folder:
    def __init__(self, root: Path, side: Side, taken: Collection[Path], require_time: Callable[[], None]) -> None:
        """`taken` are the files that are known to be something else."""
        self._root, self._side = root, side
        self.skipped: dict[Path, str] = {}
        """Each with the reason."""
        # Half of the files may be the other side's. They are counted before their names are read, which takes long.
        found = list(islice(self._walk(str(root), _DEEPEST_FOLDER), 2 * MOST_FILES + 1))
        if len(found) > 2 * MOST_FILES or max(Counter(map(pattern_of, found)).values(), default=0) > MOST_FILES:
            raise too_many(root)
        reader, files = NameReader(side), natural_order(file for file in map(Path, found) if file not in taken)
        self.skipped = {file: self.skipped[file] for file in natural_order(self.skipped)}
        own_tensor = reader.tensor_of_folder(root)
        series: dict[tuple[str | None, str], _Series] = defaultdict(_Series)
        for file in files:
            require_time()
            naming = reader.read(file, root)
            if naming.tensor is None and not naming.sides:
                naming = Naming(own_tensor, naming.sides, naming.rest)
            series[naming.tensor, pattern_of(file)].namings[file] = naming
        chosen = {file: each.namings[file] for each in self._choose(list(series.values())) for file in each.namings}
        if len(chosen) > MOST_FILES:
            raise too_many(root)
        self.used = {file: chosen[file] for file in files if file in chosen}
        """In the order of the numbers in their names."""

    def _walk(self, folder: str, depth: int) -> Iterator[str]:
        try:
            with os.scandir(folder) as entries:
                for entry in (entry for entry in entries if not entry.name.startswith(".")):
                    if entry.is_dir() and depth:
                        yield from self._walk(entry.path, depth - 1)
                    elif entry.is_dir():
                        self.skipped[Path(entry)] = f"more than {_DEEPEST_FOLDER} folders deep"
                    elif entry.name.lower().endswith(formats.SUFFIXES):
                        yield entry.path
                    else:
                        self.skipped[Path(entry)] = "not of a sample format"
        except OSError as error:
            raise InputError(f"Cannot read the folder {folder}: {error.strerror}. Check the path.") from error

    def _choose(self, series: list[_Series]) -> list[_Series]:
        side = self._side
        tensors = [each for each in series if _is_one_tensor(each.first, side)]
        archives = [each for each in _without(series, tensors) if each.first.suffix.lower() == ".npz"]
        documents = [each for each in series if each.first.suffix.lower() == ".json"]
        by_tensor = defaultdict(list)
        for each in self._keep(tensors, self._not_named_as_others(tensors), f"named like {side.other_word}s"):
            by_tensor[each.naming.tensor].append(each)
        unnamed = by_tensor.pop(None, [])
        chosen = [each for spec in side.specs for each in self._for_tensor(spec, by_tensor[spec.name])]
        holding = [each for each in archives if any(_holds_any(file, side) for file in each.namings)]
        chosen += self._keep(holding, self._named_best(holding), f"named like {side.other_word}s")
        lacking = _without(archives, holding)
        if not holding and not all(by_tensor[name] for name in side.names):
            for each in (each for each in unnamed if side.other_word not in each.naming.sides):
                raise unclear_tensor(each.first, side)
        self._keep(unnamed, [], f"named after no {side.word} of the model")
        # Where nothing is of use, reading one of these says best what is wrong with it.
        chosen += self._keep(lacking, [] if chosen else lacking, f"without an {side.word} of the model")
        own = [each for each in documents if side.word in each.naming.sides] or self._named_best(documents)
        return chosen + self._keep(documents, [] if chosen else own, "JSON beside other samples")

    def _not_named_as_others(self, series: list[_Series]) -> list[_Series]:
        """A name such as `cat_output` is the other side's for certain where there is a `cat_input` or `cat` too."""
        other = self._side.other_word
        stems = {
            (naming.tensor, naming.rest)
            for each in series
            for naming in each.namings.values()
            if other not in naming.sides
        }
        return [
            each
            for each in series
            if other not in each.naming.sides
            or not (each.naming.is_plain or (each.naming.tensor, each.naming.rest) in stems)
        ]

    def _named_best(self, series: list[_Series]) -> list[_Series]:
        """A file of whole samples can hold both sides, so its name counts only against it where there is a choice."""
        other = self._side.other_word
        return [each for each in series if not (other in each.naming.sides and each.naming.is_plain)] or series

    def _for_tensor(self, spec: TensorSpec, series: list[_Series]) -> list[_Series]:
        side = self._side
        if len(series) == 1 and side.other_word not in series[0].naming.sides:
            return series
        fitting = [each for each in series if each.fits([spec])]
        named = [each for each in series if each.naming.sides == {side.word}]
        doubtful = [each for each in _without(fitting, named) if each.fits(side.others)]
        for each in doubtful if len(fitting) > 1 else ():
            if named or side.other_word in each.naming.sides:
                raise self._ambiguous(each, next(other for other in (*named, *fitting) if other is not each))
        if twins := _numbered_alike(doubtful) or _named_alike(doubtful):
            raise self._ambiguous(*twins)
        # Where the likeliest files do not fit, reading them says how.
        likeliest = named or fitting or [each for each in series if side.other_word not in each.naming.sides]
        kept = likeliest if set(likeliest).isdisjoint(fitting) else fitting
        return self._keep(series, kept, f"not shaped like {spec.name!r}")

    def _keep(self, series: list[_Series], kept: list[_Series], reason: str) -> list[_Series]:
        self.skipped |= {file: reason for each in _without(series, kept) for file in each.namings}
        return kept

    def _ambiguous(self, one: _Series, other: _Series) -> InputError:
        side, files = self._side, [each.first.relative_to(self._root) for each in (one, other)]
        patterns = [self._pattern(each) for each in (one, other)]
        first, second = (f"{side.flag} {shlex.quote(str(self._root / pattern))}" for pattern in patterns)
        cure = f"Name the {side.word}s by a pattern: {second}, or {first}, or both."
        if any(fnmatchcase(str(file), pattern) for file, pattern in zip(files, reversed(patterns), strict=True)):
            cure = f"Move the {side.word}s to a folder of their own, or give {side.flag} a pattern that fits only them."
        return InputError(
            f"{self._root} holds files like {files[1]} and files like {files[0]}, and neither their names nor their "
            f"shapes say whether both are {side.word}s or some are {side.other_word}s. {cure}"
        )

    def _pattern(self, series: _Series) -> str:
        paths = sorted({pattern_of(file.relative_to(self._root)) for file in series.namings})
        if len(paths) == 1:
            return paths[0]
        start = _shared_start(paths)
        return f"{start}*{_shared_start([path.removeprefix(start)[::-1] for path in paths])[::-1]}"


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (a pattern may end within a name)


def too_many(source: Path) -> InputError:
    return InputError(f"{source} holds over {MOST_FILES:,} sample files, which is the limit. Give a part of them.")


def unclear_tensor(file: Path, side: Side) -> InputError:
    return InputError(
        f"The name of {file} does not say which {side.word} it holds. {suggestion(file.stem, side.names)} "
        "Rename it, or give it as NAME:FILE."
    )


def _without(series: list[_Series], others: list[_Series]) -> list[_Series]:
    unwanted = set(others)
    return [each for each in series if each not in unwanted]


def _numbered_alike(series: list[_Series]) -> tuple[_Series, _Series] | None:
    """Two with just the same numbers, as `noisy_N` and `clean_N` have."""
    seen: dict[frozenset[tuple[str, ...]], _Series] = {}
    for each in series:
        numbers = frozenset(tuple(filter(str.isdigit, naming.rest)) for naming in each.namings.values())
        if len(numbers) > 1 and seen.setdefault(numbers, each) is not each:
            return each, seen[numbers]
    return None


def _named_alike(series: list[_Series]) -> tuple[_Series, _Series] | None:
    """Files in pairs whose paths differ in one word, as `cat_noisy` and `cat_clean` do."""
    with_word: dict[str, _Series] = defaultdict(_Series)
    for each in series:
        for file, naming in each.namings.items():
            for word in (word for word in naming.rest if not word.isdigit()):
                with_word[word].namings[file] = naming
    seen: dict[frozenset[tuple[str, ...]], _Series] = {}
    for word, each in sorted(with_word.items(), key=lambda item: -len(item[1].namings)):
        names = frozenset(tuple(other for other in naming.rest if other != word) for naming in each.namings.values())
        if len(names) > 1 and seen.setdefault(names, each) is not each:
            return each, seen[names]
    return None


def _is_one_tensor(file: Path, side: Side) -> bool:
    if file.suffix.lower() == ".npz":
        names = formats.names_in_archive(file) if len(side.specs) == 1 else None
        return bool(names and formats.unnamed_arrays(names) and side.names[0] not in names)
    return file.suffix.lower() != ".json"


def _holds_any(archive: Path, side: Side) -> bool:
    """A damaged file counts, so that it is refused and not skipped."""
    names = formats.names_in_archive(archive)
    return names is None or not set(names).isdisjoint(side.names)


def _could_hold(file: Path, spec: TensorSpec) -> bool:
    """Whether it could be one such tensor or a stack of them. A damaged file could."""
    if spec.dims is None:
        return True
    try:
        shape = formats.shape_in(file)
    except InputError:
        return True
    if shape is None:
        known = bits(numpy_type(spec.dtype)) * math.prod(dim for dim in spec.dims if isinstance(dim, int))
        size = 8 * file.stat().st_size
        return size % known == 0 if spec.is_dynamic else 0 <= size - known < 8
    batch = spec.dims[0] if spec.dims else None
    is_stack = isinstance(batch, int) and bool(shape) and shape[0] > batch and spec.fits((batch, *shape[1:]))
    return spec.fits(shape) or spec.fits(shape[1:]) or is_stack
