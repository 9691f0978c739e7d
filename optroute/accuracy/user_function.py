"""A user's own accuracy function, as a rule for each sample."""

from __future__ import annotations

import inspect
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from optroute.accuracy.comparison import Difference, Mismatch, Sample
from optroute.accuracy.functions import Function, number_in
from optroute.accuracy.metrics import require_alike
from optroute.errors import InputError


@dataclass(frozen=True)
class UserFunction:
    """It takes the outputs, the reference and perhaps the inputs, and gives an error, or True if they agree."""

    function: Function
    outputs: list[str]
    threshold: float | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "metric": "function",
            "threshold": self.threshold or 0.0,
            "name": self.function.name,
            "sha256": self.function.sha256,
        }

    def compare(self, sample: Sample) -> Difference:
        for name in self.outputs:
            try:
                require_alike(sample.outputs[name], sample.reference[name])
            except Mismatch as mismatch:
                raise Mismatch(f"was not called: output {name!r} {mismatch}") from None
        arguments = self._arguments(sample)
        return Difference(self._as_error(self.function.call(*arguments.args, **arguments.kwargs)))

    def _arguments(self, sample: Sample) -> inspect.BoundArguments:
        """The inputs go to a later parameter called `inputs`, or else to a third that has no default."""
        name, signature = self.function.name, inspect.signature(self.function.load())
        sides = sample.outputs, sample.reference, sample.inputs
        outputs, reference, inputs = ({key: tensor.copy() for key, tensor in side.items()} for side in sides)
        names = list(signature.parameters)
        if "inputs" not in names[:2] or len(names) == 2:
            for by_place, by_name in ((), {"inputs": inputs} if "inputs" in names[2:] else {}), ((inputs,), {}):
                with suppress(TypeError):
                    return signature.bind(outputs, reference, *by_place, **by_name)
        raise InputError(
            f"The accuracy function {name}({', '.join(names)}) has the wrong signature. Define it "
            f"as {name}(outputs, reference) or {name}(outputs, reference, inputs). Each is a dict of NumPy "
            "arrays by tensor name, for one sample."
        )

    def _as_error(self, answer: Any) -> float:
        if isinstance(answer, bool) or (getattr(answer, "ndim", 1) == 0 and np.asarray(answer).dtype == bool):
            return 0.0 if answer else math.inf
        if (error := number_in(answer)) is None:
            raise InputError(
                f"{self.function.name} returned a {type(answer).__name__}. Return an error, or True or False."
            )
        if self.threshold is None:
            raise InputError(
                f"{self.function.name} returns a number. Give the error at which a route fails with --threshold."
            )
        return error
