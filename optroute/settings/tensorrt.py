"""What only the TensorRT backend takes."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator

from optroute.errors import InputError
from optroute.precisions import PRECISIONS
from optroute.settings.fields import Count, File, Files, Section, Texts, Words, option
from optroute.settings.model import ShapeText
from optroute.text import suggestion

_MOST_PROFILES = 32


def _known(precisions: list[str]) -> list[str]:
    lowered = list(dict.fromkeys(precision.lower() for precision in precisions))
    if unknown := [part for precision in lowered for part in precision.split("+") if part not in PRECISIONS]:
        raise InputError(f"There is no precision {unknown[0]!r}. {suggestion(unknown[0], PRECISIONS)}")
    return lowered


class TensorRTSettings(Section):
    table = "model"
    title = "TensorRT"
    only_for = "tensorrt"

    precision: Annotated[Words, AfterValidator(_known)] = option(
        [],
        "For the default too. With several, as in fp32,fp16, the first is the default's and they are searched.",
        "fp16",
    )
    strongly_typed: bool = option(False, "On TensorRT 10, build every tensor in its own type, as 11 always does.")
    plugins: Files = option([], "A plugin library to load.", "FILE")
    opt_shapes: ShapeText | None = option(
        None,
        "The shape that a dynamic engine is optimised for. By default, the one with the most traffic.",
        "NAME:8x128,...",
    )
    routes: str | None = option(
        None, "Search only these build-route knobs, in trtexec's grammar.", "'-a=[on|off] -b=2'"
    )
    routes_file: File | None = option(None, "Read the expression of --routes from this file.", "FILE")
    route_variable: bool = option(
        True, "Before TensorRT 11.1, pass build routes through a variable that NVIDIA does not document."
    )
    include: Texts = option(
        [],
        "Also search the knobs that match, even if they can give wrong results or --routes leaves them out.",
        "PATTERN",
    )
    prior: File | None = option(
        None, "What the knobs did in other studies, from scripts/make_prior.py, in place of optroute's own.", "FILE"
    )
    profiles: Count | None = option(
        None,
        "Try extra optimisation profiles for common shapes, with at most N profiles in the engine.",
        "N",
        le=_MOST_PROFILES,
    )
