from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from optroute.api.export import export
from optroute.cli.arguments import AsJson
from optroute.cli.output import say
from optroute.cli.streams import print_json


def command(
    study: Annotated[str, typer.Argument(metavar="DIR", help="A study's folder, or a copy of its best/.")],
    out: Annotated[str, typer.Option(metavar="REPO", help="The model repository. It is made if it is not there.")],
    to: Annotated[
        str, typer.Option(metavar="SERVER", help="The server to export to. There is one: triton.")
    ] = "triton",
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The model's name in the repository. By default, its file's."),
    ] = None,
    dynamic_batching: Annotated[
        bool, typer.Option("--dynamic-batching", help="Let the server join requests, up to the largest tuned batch.")
    ] = False,
    profile: Annotated[
        int | None, typer.Option(metavar="N", help="Load only this optimisation profile of a TensorRT engine.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The ONNX model of a TensorRT engine, if it has moved.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Samples on which to check batching. By default, the study's."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add the delivered model to a Triton model repository, with a config.pbtxt that runs it as it was timed.

    DIR is a study's folder, or a copy of its best/. Each export adds the next version, and overwrites none.
    """
    exported = export(
        study, to, out, name=name, dynamic_batching=dynamic_batching, profile=profile, model=model, inputs=inputs or ()
    )
    if as_json:
        print_json({key: str(value) if isinstance(value, Path) else value for key, value in asdict(exported).items()})
        return
    say(f"Exported {exported.name} as version {exported.version}.", "bold")
    say(f"File: {exported.file}\nConfig: {exported.config}")
    for note in exported.notes:
        say(f"Note: {note}", "yellow")
