"""Other forms of the model, such as an FP16 or a quantised one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from optroute.errors import InputError
from optroute.workload.model.read import read_model
from optroute.workload.shapes.resolve import format_shape
from optroute.workload.shapes.traffic import Range
from optroute.workload.types import Model, TensorSpec


def read_variants(paths: Sequence[Path], original: Model, accepted: Range) -> dict[str, Model]:
    """By the names that the `variant` knob takes as values: those of the files."""
    variants: dict[str, Model] = {}
    for path in dict.fromkeys(paths):
        variant = read_model(path)
        if variant.sha256 == original.sha256:
            raise InputError(f"The variant {path} is the model itself. Give another form of it, or leave it out.")
        _check_side(path, "inputs", original.inputs, variant.inputs)
        _check_side(path, "outputs", original.outputs, variant.outputs)
        for spec in variant.inputs:
            for shape in (accepted.smallest[spec.name], accepted.largest[spec.name]):
                if not spec.fits(shape):
                    raise InputError(
                        f"The variant {path} takes {spec.name!r} as {format_shape(spec.dims)}, and must accept "
                        f"{format_shape(shape)}. Export it with the model's own shapes."
                    )
        name = f"{path.stem}.onnx"
        variants[f"{len(variants) + 1}-{name}" if name in variants else name] = variant
    return variants


def _check_side(path: Path, side: str, wanted: Sequence[TensorSpec], found: Sequence[TensorSpec]) -> None:
    """One kind of float may stand for another, and likewise one kind of integer."""

    def kinds(specs: Sequence[TensorSpec]) -> dict[str, bool]:
        return {spec.name: "float" in spec.dtype for spec in specs}

    def listed(specs: Sequence[TensorSpec]) -> str:
        return ", ".join(f"{spec.name} ({spec.dtype})" for spec in specs)

    if kinds(wanted) != kinds(found):
        raise InputError(
            f"The variant {path} has the {side} {listed(found)}, and the model has {listed(wanted)}. "
            f"Export it with the model's own {side}."
        )
