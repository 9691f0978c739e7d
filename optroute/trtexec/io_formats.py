"""`--inputIOFormats` and `--outputIOFormats`, which are honoured where they ask for what the model has."""

from __future__ import annotations

from pathlib import Path

from optroute.errors import InputError
from optroute.precisions import PRECISIONS
from optroute.text import counted
from optroute.trtexec.command_line import CommandLine
from optroute.workload.model.read import read_model

_SPELLINGS = {each.numpy: name for name, each in PRECISIONS.items()}


def check_io_formats(line: CommandLine, model_path: Path, version: str) -> None:
    if not line.all("--inputIOFormats", "--outputIOFormats"):
        return
    model = read_model(model_path)
    spellings = {**_SPELLINGS, "int64": "int32"} if version.startswith("8.") else _SPELLINGS
    for side, specs in (("input", model.inputs), ("output", model.outputs)):
        if (flag := f"--{side}IOFormats") not in line:
            continue
        asked = [entry.strip() for entry in line.get(flag).split(",") if entry.strip()]
        if len(asked) not in (1, len(specs)):
            raise InputError(
                f"{flag} has {counted(len(asked), 'format')}, and the model has {counted(len(specs), side)}. "
                "Give one for each, or one for all."
            )
        for spec, entry in zip(specs, asked * len(specs), strict=False):
            kind, _, layouts = entry.partition(":")
            own = spellings.get(spec.dtype, spec.dtype)
            if kind != own or "chw" not in layouts.split("+"):
                raise InputError(
                    f"{flag} asks for {entry}, and the model's {side} {spec.name!r} is {own}:chw. optroute keeps the "
                    f"model's own types and layouts. Export the model with the {side}s that you want, as "
                    f"`model.half()` does for FP16 in PyTorch, or leave out {flag} and have your program use {own}:chw."
                )
