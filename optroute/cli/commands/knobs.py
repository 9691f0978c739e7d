from pathlib import Path
from typing import Annotated, Any

import typer

from optroute.api.dry_run import space_of
from optroute.api.tune import settings_for
from optroute.cli.arguments import AsJson
from optroute.cli.flags import with_settings
from optroute.cli.output import knob_table
from optroute.cli.progress import StderrListener
from optroute.cli.streams import print_json
from optroute.settings import ModelSettings, Settings, TensorRTSettings


@with_settings([ModelSettings, TensorRTSettings])
def command(
    settings: dict[str, Any],
    source: Annotated[Path | None, typer.Argument(metavar="[MODEL.onnx|STUDY.toml]", show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """List a backend's knobs, or those of a model or a study file."""
    space = space_of(settings_for(source, settings) if source else Settings.read(settings), None, StderrListener())
    if as_json:
        print_json(space.to_json())
    else:
        knob_table(space)
