"""Loading and calling a function that the user wrote."""

from __future__ import annotations

import hashlib
import inspect
import io
import pickle
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Mismatch
from optroute.errors import InputError
from optroute.text import suggestion

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "<frozen")


@dataclass(frozen=True)
class Function:
    """A user's function in a form that travels to workers: by its file, or by value where it has none."""

    name: str
    sha256: str
    file: Path | None = None
    pickled: bytes = b""

    @classmethod
    def in_memory(cls, function: Callable[..., Any]) -> Function:
        import cloudpickle

        name = getattr(function, "__name__", type(function).__name__)
        try:
            text = pickled = cloudpickle.dumps(function)
        except Exception as error:  # Each object that cannot be pickled raises in its own way.
            raise InputError(f"{name} cannot be sent to a worker: {error}. Let it use only plain data.") from None
        with suppress(OSError, TypeError):  # The pickle names its cell, and so differs in the next kernel.
            text = inspect.getsource(function).encode()
        return cls(name, hashlib.sha256(text).hexdigest(), pickled=pickled)

    def load(self) -> Callable[..., Any]:
        return _load(self.file, self.name) if self.file else _unpickle(self.pickled)

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """It sees the samples, so nothing that it prints or raises is passed on."""
        function = self.load()
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                return function(*arguments, **keywords)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise Mismatch(f"raised {type(error).__name__}{place_of(error)}") from None


def number_in(answer: Any) -> float | None:
    """None unless a function's answer is one number, of Python's or of an array library's."""
    is_scalar = np.isscalar(answer) or getattr(answer, "ndim", 1) == 0
    return float(answer) if is_scalar and np.asarray(answer).dtype.kind in "fiu" else None


def place_of(error: BaseException) -> str:
    """The last line of the user's own code that it passed."""
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_LIBRARIES) and "-packages/" not in frame.filename
        if not frame.filename.endswith((".pyx", ".pxi"))
    ]
    if not own:
        return ""
    file = Path(own[-1].filename).name
    return f" at line {own[-1].lineno}" + f" of {file}" * (not file.startswith("<"))  # A cell has no file.


def load_function(file: Path, name: str) -> Callable[..., Any]:
    sys.path.append(str(file.parent))  # It may import its neighbours.
    try:
        defined = runpy.run_path(str(file), run_name="accuracy_function")
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file} does not load: {type(error).__name__}: {error}{place_of(error)}. Correct it there."
        ) from error
    if not callable(defined.get(name)):
        known = [key for key, value in defined.items() if callable(value)]
        raise InputError(f"{file} defines no function {name!r}. {suggestion(name, known)}")
    return defined[name]


_load, _unpickle = cache(load_function), cache(pickle.loads)
