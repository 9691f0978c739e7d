"""From the user's files and shapes to a workload with private working copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.text import counted
from optroute.workload import tensors
from optroute.workload.batches import widened
from optroute.workload.model.declarations import checked_at, corrected_copy, rules_out, without_names
from optroute.workload.model.read import read_model
from optroute.workload.model.variants import read_variants
from optroute.workload.samples.given import Cases, GivenSamples
from optroute.workload.samples.sources import loader_file
from optroute.workload.samples.synthetic import generate_sample, resize_sample
from optroute.workload.shapes.resolve import clashes
from optroute.workload.shapes.traffic import Mix, Range, counted_mix, given_mix, labels, largest_of
from optroute.workload.types import Model, Served, Shapes, Workload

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
    labels: str | None = None
    batches: Sequence[int] = ()


def assemble(
    sources: Sources,
    scratch: Path,
    require_time: Callable[[], None],
    in_worker: Callable[[Callable[[], Any], str], Any] = lambda call, _: call(),
) -> Workload:
    """References are written only where the user gave them. `require_time` raises once the time has run out.

    `in_worker` runs a loader's file, which may import PyTorch or open a GPU.
    """
    declared, cases = read_model(sources.model), Cases(scratch)
    given = GivenSamples(declared, sources.inputs, sources.references, require_time)
    mix = given_mix(declared, sources.shapes or ([] if sources.inputs else [""]))
    served = [shapes for shapes, _ in mix]
    read = partial(_with_inputs, given, cases, served, largest_of(declared, served, sources.max_shapes))
    given, cases = in_worker(read, "running the loader") if any(map(loader_file, sources.inputs)) else read()
    hashes = {"inputs": given.hashes_of_inputs(cases), "labels": given.add_labels(cases, sources.labels)}
    seen = served or [case.shapes for case in cases]
    origins = [*zip(given.origins, (case.shapes for case in cases), strict=True), *(("--shapes", s) for s in served)]
    untied = _untied(declared, origins)
    accepted = Range.around(without_names(declared, untied), seen, sources.min_shapes, sources.max_shapes)
    accepted = widened(accepted, declared, sources.batches)
    untied = {**_untied(declared, [("--min-shapes", accepted.smallest), ("--max-shapes", accepted.largest)]), **untied}
    declared = checked_at(declared, accepted.largest)
    given.add_references(cases, declared)
    for origin, shapes in origins:
        accepted.require(shapes, origin)
    variants = read_variants(sources.variant, declared, accepted)
    model = _as_built(declared, untied, scratch / "model")
    mix = mix or counted_mix(seen)
    notes = [*_model_notes(declared, untied), *given.warnings(), *_notes(cases, mix, labels(model, mix), seen)]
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
        variants={name: _as_built(each, untied, scratch / "variants" / name) for name, each in variants.items()},
        provenance={**hashes, "references": given.hashes(given.references), "synthetic": not sources.inputs},
        notes=tuple(notes),
        summary=tuple(given.summary()),
    )


def _with_inputs(given: GivenSamples, cases: Cases, served: list[Shapes], most: Shapes) -> tuple[GivenSamples, Cases]:
    """A worker changes copies of the two, so it hands them back."""
    given.add_inputs(cases, served, most)
    return given, cases


def _untied(model: Model, origins: Sequence[tuple[str, Shapes]]) -> dict[str, str]:
    """The names of dimensions that stand for sizes that differ, each with a clause that says where."""
    found: dict[str, str] = {}
    for origin, shapes in origins:
        if new := {name: clash for name, clash in clashes(model.inputs, shapes).items() if name not in found}:
            if rules_out(model, shapes):
                raise InputError(
                    f"{origin}: {min(new.values())}. The model's operators cannot take that, so correct the shape."
                )
            found |= new
    return found


def _as_built(model: Model, untied: dict[str, str], folder: Path) -> Model:
    return corrected_copy(without_names(model, untied), folder) if untied or model.stale else model


def _model_notes(model: Model, untied: dict[str, str]) -> list[str]:
    notes = [
        f"{clash}. TensorRT would force them to be equal, so a copy of the model without that name is tuned. "
        "If they should be equal, correct the shape."
        for clash in untied.values()
    ]
    if model.stale:
        notes.append(
            f"{model.path.name} declares a wrong shape for {counted(len(model.stale), 'tensor')}, such as "
            f"{model.stale[0]!r}. A corrected copy is tuned instead, and your file is unchanged."
        )
    return notes


def _fill_in(cases: Cases, model: Model, mix: Mix, accepted: Range) -> None:
    """Hold some samples out, and make inputs for each shape to be timed or checked that has none."""
    weights = {tuple(shapes.items()): weight for shapes, weight in mix}
    # Chosen by content, so that the order of the samples has no bearing on a verdict.
    typical = max(cases, key=lambda case: (weights.get(tuple(case.shapes.items()), 0), case.digest), default=None)
    real = tensors.load(typical.inputs) if typical else None
    if real is None:
        for seed in range(len(mix) + _SYNTHETIC_SAMPLES - 1):
            cases.add(generate_sample(model.inputs, mix[seed % len(mix)][0], seed), "search")
    distinct = list(dict.fromkeys(case.digest for case in cases))
    held_out = set(distinct[len(distinct) - (len(distinct) + 2) // 4 :])
    cases[:] = [replace(case, role="held-out") if case.digest in held_out else case for case in cases]
    for shapes in (*(shapes for shapes, _ in mix), *accepted.checkpoints(model.inputs)):
        if not cases.at(shapes):
            made = (
                resize_sample(model.inputs, real, shapes) if real else generate_sample(model.inputs, shapes, len(cases))
            )
            cases.add(made, "range")


def _notes(real: Cases, mix: Mix, names: Sequence[str], seen: Sequence[Shapes]) -> list[str]:
    if not real:
        return ["No samples were given, so the inputs are synthetic. Give real ones with --inputs before you ship."]
    notes = []
    if lacking := [name for name, (shapes, _) in zip(names, mix, strict=True) if not real.at(shapes)]:
        notes.append(
            f"No sample is {' or '.join(lacking)}, so one is cut or repeated to that shape for timing. "
            "Add a sample of that shape to check real data there."
        )
    if (distinct := len({tuple(shapes.values()) for shapes in seen})) > len(mix):
        notes.append(
            f"The samples have {distinct:,} shapes, and {len(mix)} of them are timed. Each of those also stands for "
            "the shapes nearest to it in size. To choose them yourself, give --shapes."
        )
    return notes
