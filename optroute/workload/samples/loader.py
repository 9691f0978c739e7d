"""Running the user's code that yields samples, and making arrays of what it yields without importing its libraries."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.accuracy.functions import load_function, place_of
from optroute.errors import InputError
from optroute.workload.samples.sources import InMemory, LoaderFile
from optroute.workload.tensors import as_array
from optroute.workload.types import Model
from optroute.workload.user_files import checked_size

_LABEL_KEYS = ("labels", "label")
_FORM = "Yield a dict of arrays by input name, or a pair of that and its rows' labels."
_END = object()


class LoaderRaised(InputError):
    """Its message has the text of the user's exception, which may quote their data. It must not be stored."""


@dataclass(frozen=True)
class Loader:
    source: LoaderFile | InMemory

    @property
    def name(self) -> str:
        return "`inputs`" if isinstance(self.source, InMemory) else f"{self.source.file}:{self.source.name}"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Each thing that it yields, with its origin for messages."""
        with self._opened() as given:
            if isinstance(given, Mapping) or hasattr(given, "ndim"):  # Its keys or rows are not samples.
                given = [given]
            if isinstance(given, str | bytes) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
                raise InputError(f"The loader {self.name} returns a value {_kind(given)}. {_FORM}")
            count = 0
            with self._blamed(count):
                items = iter(given)
            while True:
                with self._blamed(count):
                    item = next(items, _END)
                if item is _END:
                    break
                count += 1
                frame = getattr(items, "gi_frame", None)
                line = f" (line {frame.f_lineno} of {Path(frame.f_code.co_filename).name})" if frame else ""
                yield f"{self.name}, item {count:,}{line}", item
            if not count:
                is_spent = isinstance(self.source, InMemory) and given is self.source.value and items is given
                cure = "A generator can be read only once, so make it anew." if is_spent else _where_it_looks()
                raise InputError(f"The loader {self.name}{self._definition(given)} yields nothing. {cure}")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        source, before = self.source, Path.cwd()
        if isinstance(source, InMemory):
            is_function = callable(source.value) and not isinstance(source.value, Iterable)
            yield self._called(source.value) if is_function else source.value
            return
        checked_size(source.file, "loader file")
        os.chdir(source.folder if source.folder.is_dir() else source.file.parent)
        try:
            try:
                function = load_function(source.file, source.name)
            except InputError as error:
                raise LoaderRaised(str(error)) from error
            yield self._called(function)
        finally:
            os.chdir(before)

    def _called(self, function: Any) -> Any:
        try:
            inspect.signature(function).bind()
        except TypeError as error:
            raise InputError(f"The loader {self.name} is called without arguments: {error}. Add a default.") from None
        with self._blamed(0):
            return function()

    @contextmanager
    def _blamed(self, count: int) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            cure = _where_it_looks() if isinstance(error, FileNotFoundError) else "Correct it there."
            raise LoaderRaised(
                f"The loader {self.name} raised {type(error).__name__}{place_of(error)}, before item {count + 1:,}: "
                f"{str(error)[:500].rstrip('.') or 'it gave no reason'}. {cure}"
            ) from error

    @staticmethod
    def _definition(given: Any) -> str:
        code = getattr(given, "gi_code", None)
        return f" (line {code.co_firstlineno} of {Path(code.co_filename).name})" if code else ""


def sample_and_labels(item: Any, model: Model) -> tuple[dict[str, Any], Any]:
    """The model's inputs are made arrays, and other keys stay as they are. Labels are None where there are none."""
    names, labels = [spec.name for spec in model.inputs], None
    if isinstance(item, tuple | list) and len(item) in (1, 2) and _is_sample(item[0]):  # A DataLoader gives lists.
        item, labels = (*item, None)[:2]
    if not _is_sample(item):
        raise InputError(f"It is {_kind(item)}. {_FORM}")
    if not isinstance(item, Mapping):
        if len(names) > 1:
            raise InputError(f"It has an array without a name, and the model takes {', '.join(names)}. {_FORM}")
        item = {names[0]: item}
    sample = {str(key): value for key, value in item.items()}
    if labels is None and (key := next((key for key in _LABEL_KEYS if key in sample and key not in names), None)):
        labels = sample.pop(key)
    return {name: as_array(value, repr(name)) if name in names else value for name, value in sample.items()}, labels


def _is_sample(item: Any) -> bool:
    return isinstance(item, Mapping) or hasattr(item, "__array__")


def _kind(item: Any) -> str:
    return f"of type {type(item).__name__}" + (f", of length {len(item)}" if isinstance(item, tuple | list) else "")


def _where_it_looks() -> str:
    return f"Check where it looks for your data: relative paths start in {Path.cwd()}."
