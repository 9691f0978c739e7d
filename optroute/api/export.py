"""`export`: a delivered model in the form that a server loads."""

from __future__ import annotations

from pathlib import Path

from optroute.errors import InputError
from optroute.exporters.triton import Exported, export_to_triton
from optroute.files import absolute
from optroute.study.storage.delivered import DeliveredModel


def export(
    study: str | Path,
    to: str = "triton",
    out: str | Path = "",
    *,
    name: str | None = None,
    dynamic_batching: bool = False,
    profile: int | None = None,
) -> Exported:
    """Add a study's delivered model to the Triton model repository `out`, as the next version of `name`.

    `study` is the study's folder, or a copy of its `best/`. The other arguments are the flags of `optroute export`.
    Read the result's `notes`: they say what Triton's configuration cannot express.
    """
    if to != "triton":
        raise InputError(f"optroute cannot export to {to!r}. The one server that it knows is triton.")
    if not str(out).strip():
        raise InputError("An export needs the folder of a model repository. Give it with --out.")
    delivered = DeliveredModel.read(study)
    if absolute(out).resolve().is_relative_to(delivered.best.resolve()):
        raise InputError(
            f"{out} lies in {delivered.best}, which the next delivery replaces. Give --out a folder outside it."
        )
    return export_to_triton(delivered, absolute(out), name, dynamic_batching, profile)
