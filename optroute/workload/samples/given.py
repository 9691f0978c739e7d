"""The samples, references and labels that the user gave, as working copies, with an account of how they were read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from optroute.errors import InputError
from optroute.files import digest, sha256
from optroute.progress import tell_progress
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.model.weights import load_with_weights
from optroute.workload.samples.find import Listing, describe_skipped, find_groups, paired
from optroute.workload.samples.label_files import read_labels
from optroute.workload.samples.labels import Labels, as_labels, hash_of_labels, save_labels
from optroute.workload.samples.loader import Loader, sample_and_labels
from optroute.workload.samples.names import Side
from optroute.workload.samples.sources import NOT_STORED, InMemory, is_loaded, loader_file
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

    def label(self, labels: Labels, starts: Sequence[int]) -> None:
        """Give the last cases their labels, each from its start on."""
        for at, start in enumerate(starts, len(self) - len(starts)):
            case = self[at]
            self[at] = replace(case, labels=save_labels(case.inputs, labels[start : start + case.rows]))

    def at(self, shapes: Shapes) -> Case | None:
        return next((case for case in self if case.shapes == shapes), None)


class GivenSamples:
    def __init__(
        self, model: Model, inputs: Sequence[str], references: Sequence[str], require_time: Callable[[], None]
    ) -> None:
        self._model, self._require_time = model, require_time
        self.loader = _loader_of(inputs)
        self.inputs = find_groups(() if self.loader else inputs, Side.inputs(model), set(model.weights), require_time)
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
        self._starts: list[int] = []
        """The position of each sample's first row among all that were given, the skipped ones included."""
        self._rows = 0
        self._unused: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def add_inputs(self, cases: Cases, served: Sequence[Shapes], largest: Shapes) -> None:
        model = self._model
        files = read_groups(self.inputs.groups, Side.inputs(model), self._warnings.setdefault)
        for origin, item in self.loader or files:
            with _blaming(origin):
                found, labels = sample_and_labels(item, model) if self.loader else (item, None)
                stack = unstack_inputs(self._own(found, Side.inputs(model)), model, served, largest)
                if len(cases) + len(stack) > MOST_SAMPLES:
                    raise InputError(f"This makes over {MOST_SAMPLES:,} samples, which is the limit. Give fewer.")
                if stack.stacked:
                    self._stacks[len(cases)] = len(stack)
                first_row = self._rows
                for sample in stack.samples():
                    self._require_time()
                    cases.add(fit_inputs(sample, model, served), "search")
                    check_fit(model.inputs, cases[-1].shapes)
                    require_work(cases[-1].shapes)
                    self.origins.append(origin)
                    self._starts.append(self._rows)
                    self._rows += cases[-1].rows
                    tell_progress(samples=len(cases))
                self._rows += stack.rows_left
                if labels is not None:
                    starts = [start - first_row for start in self._starts[-len(stack) :]]
                    cases.label(_one_each(as_labels(labels), self._rows - first_row, "It has"), starts)
                if bool(cases[0].labels) != bool(cases[-1].labels):
                    raise InputError("Only some of the samples have labels. Yield them with every sample, or none.")
            if stack.rows_left:
                rows = f"{counted(stack.rows_left, 'row')} at the end of {origin}"
                self._warnings[f"Skipped {rows}, too few for another sample of {label(cases[-1].shapes)}."] = None

    def add_labels(self, cases: Cases, source: str | None) -> list[dict[str, str]]:
        """Gives the hashes of the labels, whether `source` or the loader has them."""
        if source is None:
            return self._hash_of_loader(hash_of_labels(cases)) if cases and cases[0].labels else []
        if not cases:
            raise InputError("--labels is given, but the samples they belong to are missing. Give those with --inputs.")
        if cases[0].labels:
            raise InputError("The loader yields labels, and --labels gives them too. Leave one of the two out.")
        if isinstance(source, InMemory):
            cases.label(_one_each(as_labels(source.value), self._rows, "labels= has"), self._starts)
            return [{"path": NOT_STORED, "sha256": hash_of_labels(cases)}]
        cases.label(_one_each(read_labels(Path(source)), self._rows, f"{source} has"), self._starts)
        return [{"path": source, "sha256": sha256(Path(source))}]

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
                f"for each sample, in the same order. The samples are from {self._describe(self.inputs)}, and the "
                f"references from {self.references.describe()}."
            )

    def hashes_of_inputs(self, cases: Cases) -> list[dict[str, str]]:
        return self._hash_of_loader(digest([case.digest for case in cases])) or self.hashes(self.inputs)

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
            f"Read {counted(count, noun)} from {self._describe(listing)}.{stacked * (listing is self.inputs)}"
            for noun, listing in sides.items()
            if listing.groups or (self.loader and listing is self.inputs)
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

    def _describe(self, listing: Listing) -> str:
        return f"the loader {self.loader.name}" if self.loader and listing is self.inputs else listing.describe()

    def _hash_of_loader(self, content: str) -> list[dict[str, str]]:
        if not self.loader:
            return []
        is_in_memory = isinstance(self.loader.source, InMemory)
        return [{"path": NOT_STORED if is_in_memory else self.loader.name, "sha256": content}]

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


def _loader_of(inputs: Sequence[str]) -> Loader | None:
    if not any(map(is_loaded, inputs)):
        return None
    if inputs[1:]:
        raise InputError("A loader must be the only --inputs. Let it yield the other samples too.")
    source = inputs[0] if isinstance(inputs[0], InMemory) else loader_file(inputs[0])
    assert source
    return Loader(source)


def _one_each(labels: Labels, rows: int, subject: str) -> Labels:
    if len(labels) != rows:
        raise InputError(
            f"{subject} {counted(len(labels), 'label')} for {counted(rows, 'row')}. Give one for each row, in the "
            "samples' order. A row is an index of a sample's first axis."
        )
    return labels


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
