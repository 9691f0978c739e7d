"""A user's own accuracy function. It sees the samples, so nothing that it prints or raises is passed on."""

from __future__ import annotations

import inspect
import io
import math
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

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.metrics import require_alike
from optroute.errors import InputError
from optroute.text import suggestion

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "<frozen")


@dataclass(frozen=True)
class UserFunction:
    """It takes the outputs, the reference and perhaps the inputs, and gives an error, or True if they agree."""

    file: Path
    name: str
    sha256: str
    outputs: list[str]
    threshold: float | None = None

    def describe(self) -> dict[str, Any]:
        return {"metric": "function", "threshold": self.threshold or 0.0, "name": self.name, "sha256": self.sha256}

    def compare(self, sample: Sample) -> Difference:
        for name in self.outputs:
            try:
                require_alike(sample.outputs[name], sample.reference[name])
            except Mismatch as mismatch:
                raise Mismatch(f"was not called: output {name!r} {mismatch}") from None
        function = _load(self.file, self.name)
        arguments = self._arguments(function, sample)
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                answer = function(*arguments.args, **arguments.kwargs)
        except (Exception, SystemExit) as error:
            raise Mismatch(f"raised {type(error).__name__}{place_of(error)}") from None
        return Difference(self._as_error(answer))

    def _arguments(self, function: Callable[..., Any], sample: Sample) -> inspect.BoundArguments:
        """The inputs go to a later parameter called `inputs`, or else to a third that has no default."""
        signature = inspect.signature(function)
        sides = sample.outputs, sample.reference, sample.inputs
        outputs, reference, inputs = ({name: tensor.copy() for name, tensor in side.items()} for side in sides)
        names = list(signature.parameters)
        if "inputs" not in names[:2] or len(names) == 2:
            for by_place, by_name in ((), {"inputs": inputs} if "inputs" in names[2:] else {}), ((inputs,), {}):
                with suppress(TypeError):
                    return signature.bind(outputs, reference, *by_place, **by_name)
        raise InputError(
            f"The accuracy function {self.name}({', '.join(names)}) in {self.file} has the wrong signature. Define it "
            f"as {self.name}(outputs, reference) or {self.name}(outputs, reference, inputs). Each is a dict of NumPy "
            "arrays by tensor name, for one sample."
        )

    def _as_error(self, answer: Any) -> float:
        kind = np.asarray(answer).dtype.kind if np.isscalar(answer) or getattr(answer, "ndim", 1) == 0 else None
        if kind == "b":
            return 0.0 if answer else math.inf
        if kind not in ("f", "i", "u"):
            raise InputError(f"{self.name} returned a {type(answer).__name__}. Return an error, or True or False.")
        if self.threshold is None:
            raise InputError(f"{self.name} returns a number. Give the error at which a route fails with --threshold.")
        return float(answer)


def place_of(error: BaseException) -> str:
    """The last line of the user's own code that it passed."""
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_LIBRARIES) and "-packages/" not in frame.filename
        if not frame.filename.endswith((".pyx", ".pxi"))
    ]
    return f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""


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


_load = cache(load_function)
