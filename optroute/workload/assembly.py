"""From the user's files and shapes to a workload with private working copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from optroute.errors import InputError
from optroute.files import sha256
from optroute.workload import tensors
from optroute.workload.model_file import read_model
from optroute.workload.samples import generate_sample, read_sample
from optroute.workload.shapes import label, parse_shapes, resolve
from optroute.workload.workload import Case, Served, Workload

_SYNTHETIC_SAMPLES = 4


def assemble(
    path: Path, shapes: str | None, inputs: Sequence[Path], references: Sequence[Path], scratch: Path
) -> Workload:
    """Reference files exist afterwards only where the user gave them."""
    model = read_model(path)
    if references and len(references) != len(inputs):
        raise InputError("Each reference needs its sample. Give as many --inputs as --references.")
    samples = [read_sample(file, model.inputs) for file in inputs]
    if not samples:
        served = resolve(model, parse_shapes(shapes or ""))
        samples = [generate_sample(model.inputs, served, seed) for seed in range(_SYNTHETIC_SAMPLES)]
    held_out = (len(samples) + 2) // 4
    cases = []
    for index, sample in enumerate(samples):
        found = resolve(model, {name: tensor.shape for name, tensor in sample.items()})
        files = scratch / f"{index}.inputs", scratch / f"{index}.reference"
        cases.append(Case(*files, found, "search" if index < len(samples) - held_out else "held-out"))
        tensors.save(files[0], sample)
        if references:
            tensors.save(files[1], read_sample(references[index], model.outputs))
    counts = Counter(tuple(case.shapes.items()) for case in cases)
    first = {tuple(case.shapes.items()): case for case in reversed(cases)}
    names = [spec.name for spec in model.inputs]
    return Workload(
        model=model,
        cases=tuple(cases),
        traffic=tuple(
            Served(label(dict(key)), dict(key), count / len(cases), first[key].inputs)
            for key, count in counts.most_common()
        ),
        smallest={name: tuple(map(min, zip(*(c.shapes[name] for c in cases), strict=True))) for name in names},
        largest={name: tuple(map(max, zip(*(c.shapes[name] for c in cases), strict=True))) for name in names},
        provenance={
            "inputs": [{"path": str(file), "sha256": sha256(file)} for file in inputs],
            "references": [{"path": str(file), "sha256": sha256(file)} for file in references],
            "synthetic": not inputs,
        },
        notes=() if inputs else ("The inputs are synthetic. Give real ones with --inputs before you ship.",),
    )
