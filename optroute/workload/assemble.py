"""From the user's files and shapes to a workload with private working copies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from optroute.errors import InputError
from optroute.files import sha256
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.model.read import read_model
from optroute.workload.model.variants import read_variants
from optroute.workload.samples.find import Group, Side, files_of, find_groups
from optroute.workload.samples.synthetic import generate_sample, resize_sample
from optroute.workload.samples.validate import fit_inputs, fit_outputs, read_groups
from optroute.workload.shapes.resolve import check_shapes
from optroute.workload.shapes.traffic import Mix, Range, counted_mix, given_mix, labels, require_work
from optroute.workload.types import Case, Model, Role, Served, Shapes, Workload

_SYNTHETIC_SAMPLES = 4


@dataclass(frozen=True)
class Sources:
    """What the user gave, as the settings of the same names hold it."""

    model: Path
    shapes: Sequence[str] = ()
    min_shapes: str | None = None
    max_shapes: str | None = None
    inputs: Sequence[str] = ()
    references: Sequence[str] = ()
    variant: Sequence[Path] = ()


class _Cases(list[Case]):
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def add(self, sample: Mapping[str, np.ndarray], role: Role) -> None:
        inputs, reference = (self._scratch / f"{len(self)}.{part}" for part in ("inputs", "reference"))
        tensors.save(inputs, sample)
        self.append(Case(inputs, reference, {name: tensor.shape for name, tensor in sample.items()}, role))

    def at(self, shapes: Shapes) -> Case | None:
        return next((case for case in self if case.shapes == shapes), None)


def assemble(sources: Sources, scratch: Path) -> Workload:
    """Reference files exist afterwards only where the user gave them."""
    model, cases = read_model(sources.model), _Cases(scratch)
    inputs = find_groups(sources.inputs, Side.inputs(model))
    references = find_groups(sources.references, Side.outputs(model))
    if references and not inputs:
        raise InputError("References need the samples that they are the outputs of. Give those with --inputs.")
    mix = given_mix(model, sources.shapes or ([] if inputs else [""]))
    origins = _add_samples(cases, model, inputs, mix)
    _add_references(cases, model, references)
    seen = [shapes for shapes, _ in mix] or [case.shapes for case in cases]
    accepted = Range.around(model, seen, sources.min_shapes, sources.max_shapes)
    for case, origin in zip(cases, origins, strict=True):
        accepted.require(case.shapes, origin)
    variants = read_variants(sources.variant, model, accepted)
    mix = mix or counted_mix(seen)
    notes = _notes(cases, mix, labels(model, mix), seen)
    _fill_in(cases, model, mix, accepted)
    return Workload(
        model=model,
        cases=tuple(cases),
        traffic=tuple(
            Served(name, shapes, weight, timed.inputs)
            for name, (shapes, weight) in zip(labels(model, mix), mix, strict=True)
            if (timed := cases.at(shapes))
        ),
        smallest=accepted.smallest,
        largest=accepted.largest,
        variants=variants,
        provenance={"inputs": _hashed(inputs), "references": _hashed(references), "synthetic": not inputs},
        notes=tuple(notes),
    )


def _add_samples(cases: _Cases, model: Model, groups: Sequence[Group], mix: Mix) -> list[str]:
    """Gives the origin of each."""
    origins = []
    for origin, found in read_groups(groups, Side.inputs(model)):
        with _blaming(origin):
            cases.add(fit_inputs(found, model, [shapes for shapes, _ in mix]), "search")
            check_shapes(model.inputs, cases[-1].shapes)
            require_work(cases[-1].shapes)
        origins.append(origin)
    return origins


def _add_references(cases: _Cases, model: Model, groups: Sequence[Group]) -> None:
    count = 0
    for count, (origin, found) in enumerate(read_groups(groups, Side.outputs(model)), 1):
        if count <= len(cases):
            case = cases[count - 1]
            with _blaming(origin):
                tensors.save(case.reference, fit_outputs(found, model, case.shapes))
    if groups and count != len(cases):
        raise InputError(
            f"--inputs gives {counted(len(cases), 'sample')} and --references gives {count:,}. "
            "Give one reference for each sample, in the same order."
        )


def _fill_in(cases: _Cases, model: Model, mix: Mix, accepted: Range) -> None:
    """Hold some samples out, and make inputs for each shape to be timed or checked that has none."""
    real = tensors.load((cases.at(mix[0][0]) or cases[0]).inputs) if cases else None
    if real is None:
        for seed in range(len(mix) + _SYNTHETIC_SAMPLES - 1):
            cases.add(generate_sample(model.inputs, mix[seed % len(mix)][0], seed), "search")
    for index in range(len(cases) - (len(cases) + 2) // 4, len(cases)):
        cases[index] = replace(cases[index], role="held-out")
    for shapes in (*(shapes for shapes, _ in mix), *accepted.checkpoints()):
        if not cases.at(shapes):
            made = (
                resize_sample(model.inputs, real, shapes) if real else generate_sample(model.inputs, shapes, len(cases))
            )
            cases.add(made, "range")


def _notes(real: _Cases, mix: Mix, names: Sequence[str], seen: Sequence[Shapes]) -> list[str]:
    if not real:
        return ["The inputs are synthetic. Give real ones with --inputs before you ship."]
    notes = []
    if lacking := [name for name, (shapes, _) in zip(names, mix, strict=True) if not real.at(shapes)]:
        notes.append(f"No sample is {' or '.join(lacking)}, so one is cut or repeated to that size.")
    if (distinct := len({tuple(shapes.values()) for shapes in seen})) > len(mix):
        notes.append(
            f"The samples have {distinct:,} shapes. {len(mix)} are timed, each for its neighbours in size too."
        )
    return notes


def _hashed(groups: Sequence[Group]) -> list[dict[str, str]]:
    return [{"path": str(file), "sha256": sha256(file)} for file in files_of(groups)]


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
