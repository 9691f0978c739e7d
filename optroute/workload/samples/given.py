"""The samples and references that the user gave, as working copies, with an account of how they were read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from optroute.errors import InputError
from optroute.files import sha256
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.model.weights import load_with_weights
from optroute.workload.samples.find import Listing, describe_skipped, find_groups, paired
from optroute.workload.samples.names import Side
from optroute.workload.samples.stacks import Found, unstack_inputs, unstack_outputs
from optroute.workload.samples.validate import complete, fit_inputs, fit_outputs, read_groups
from optroute.workload.shapes.resolve import check_fit, format_shape, label
from optroute.workload.shapes.traffic import require_work
from optroute.workload.types import MOST_SAMPLES, Case, Model, Role, Shapes


class Cases(list[Case]):
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def add(self, sample: Mapping[str, np.ndarray], role: Role) -> None:
        inputs, reference = (self._scratch / f"{len(self)}.{part}" for part in ("inputs", "reference"))
        shapes = {name: tensor.shape for name, tensor in sample.items()}
        self.append(Case(inputs, reference, shapes, role, tensors.save(inputs, sample)))

    def at(self, shapes: Shapes) -> Case | None:
        return next((case for case in self if case.shapes == shapes), None)


class GivenSamples:
    def __init__(
        self, model: Model, inputs: Sequence[str], references: Sequence[str], require_time: Callable[[], None]
    ) -> None:
        self._model, self._require_time = model, require_time
        self.inputs = find_groups(inputs, Side.inputs(model), set(model.weights), require_time)
        taken = {*model.weights, *self.inputs.tensor_files}
        self.references = find_groups(references, Side.outputs(model), taken, require_time)
        if references and not inputs:
            raise InputError(
                "--references has outputs, but the samples they belong to are missing. Give those with --inputs."
            )
        self.references = paired(self.inputs, self.references)
        self.origins: list[str] = []
        """Of each sample."""
        self._stacks: dict[int, int] = {}
        """The number of samples in each stack, by the position of its first."""
        self._unused: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def add_inputs(self, cases: Cases, served: Sequence[Shapes], largest: Shapes) -> None:
        model = self._model
        for origin, found in read_groups(self.inputs.groups, Side.inputs(model), self._warnings.setdefault):
            with _blaming(origin):
                stack = unstack_inputs(self._own(found, Side.inputs(model)), model, served, largest)
                if len(cases) + len(stack) > MOST_SAMPLES:
                    raise InputError(f"This makes over {MOST_SAMPLES:,} samples, which is the limit. Give fewer.")
                if stack.stacked:
                    self._stacks[len(cases)] = len(stack)
                for sample in stack.samples():
                    self._require_time()
                    cases.add(fit_inputs(sample, model, served), "search")
                    check_fit(model.inputs, cases[-1].shapes)
                    require_work(cases[-1].shapes)
                    self.origins.append(origin)
            if stack.rows_left:
                rows = f"{counted(stack.rows_left, 'row')} at the end of {origin}"
                self._warnings[f"Skipped {rows}, too few for another sample of {label(cases[-1].shapes)}."] = None

    def add_references(self, cases: Cases, model: Model) -> None:
        """`model` may know more of its outputs than before the samples were read."""
        count = 0
        for origin, found in read_groups(self.references.groups, Side.outputs(model), self._warnings.setdefault):
            if count >= len(cases):
                count += 1
                continue
            with _blaming(origin):
                own, shapes = self._own(found, Side.outputs(model)), cases[count].shapes
                stacks = (
                    unstack_outputs(own, model, shapes, n) for n in (self._stacks.get(count), len(cases) - count) if n
                )
                is_stacked = count in self._stacks or len(self.references.groups) == 1 < len(cases)
                stack = next((stack for stack in stacks if stack.stacked), None) if is_stacked else None
                for sample in stack.samples() if stack else [own]:
                    self._require_time()
                    self._save_reference(cases[count], sample, model)
                    count += 1
        if self.references.groups and count != len(cases):
            raise InputError(
                f"--inputs gives {counted(len(cases), 'sample')} and --references gives {count:,}. Give one reference "
                f"for each sample, in the same order. The samples are from {self.inputs.describe()}, and the "
                f"references from {self.references.describe()}."
            )

    def hashes(self, listing: Listing) -> list[dict[str, str]]:
        hashes = []
        for file in listing.files:
            self._require_time()
            hashes.append({"path": str(file), "sha256": sha256(file)})
        return hashes

    def summary(self) -> list[str]:
        count, sides = len(self.origins), {"sample": self.inputs, "reference": self.references}
        stacked = " Stacked arrays were split along their first axis." if self._stacks else ""
        return [
            f"Read {counted(count, noun)} from {listing.describe()}.{stacked * (listing is self.inputs)}"
            for noun, listing in sides.items()
            if listing.groups
        ]

    def warnings(self) -> list[str]:
        used = {*self.inputs.files, *self.references.files}
        skipped = {**self.references.skipped, **self.inputs.skipped}
        lines = list(self._warnings)
        if skipped := {file: reason for file, reason in skipped.items() if file not in used}:
            could_check = not self.references.groups and "named like outputs" in skipped.values()
            advice = " If they are the right outputs, give the folder as --references too." if could_check else ""
            lines.append(f"Skipped {counted(len(skipped), 'file')}: {describe_skipped(skipped)}.{advice}")
        if self._unused:
            lines.append(
                f"Skipped arrays that are no input or output of the model: {', '.join(list(self._unused)[:8])}."
            )
        return lines

    def _own(self, found: Found, side: Side) -> Found:
        own, extra = complete(found, side)
        for name in self._model.listed_weights.intersection(extra):
            if not np.array_equal(np.asarray(extra[name]), self._listed_weights.get(name, ())):
                raise InputError(
                    f"{name!r} is a weight that the model lists among its inputs, and this file gives it other values. "
                    "An engine's weights are fixed: leave it out, or remove its initializer to make it a true input."
                )
        self._unused |= dict.fromkeys(map(repr, extra))
        return own

    @cached_property
    def _listed_weights(self) -> dict[str, np.ndarray]:
        weights = load_with_weights(self._model.path).graph.initializer
        return {each.name: numpy_helper.to_array(each) for each in weights if each.name in self._model.listed_weights}

    def _save_reference(self, case: Case, found: Found, model: Model) -> None:
        reference = fit_outputs(found, model, case.shapes)
        tensors.save(case.reference, reference)
        for spec in (spec for spec in model.outputs if not spec.fits(reference[spec.name].shape)):
            doubt = (
                f"The model declares {spec.name!r} as {format_shape(spec.dims)}, and a reference has another shape. "
                "The reference is trusted. If every trial fails its check, correct the reference."
            )
            self._warnings[doubt] = None


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
