from pathlib import Path
from typing import Annotated, Any

import typer

from optroute.api.tune import settings_for
from optroute.cli.flags import with_settings
from optroute.cli.running import Output, Quiet, ResultAsJson, print_dry_run, run_and_tell
from optroute.errors import InputError
from optroute.settings import SECTIONS
from optroute.settings.inheritance import inherit
from optroute.study.storage.folder import StudyFolder


@with_settings(SECTIONS)
def command(
    source: Annotated[Path, typer.Argument(metavar="MODEL.onnx|STUDY.toml", show_default=False)],
    settings: dict[str, Any],
    study: Annotated[
        str | None, typer.Option(metavar="DIR", help="The study's folder. One that exists is resumed.")
    ] = None,
    only_check: Annotated[
        bool, typer.Option("--dry-run", help="Check all input and list the space. Build nothing.")
    ] = False,
    reset: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --from: do not inherit this setting, such as limit. Or give all."),
    ] = None,
    as_json: ResultAsJson = False,
    quiet: Quiet = False,
) -> None:
    """Search for the fastest build that is still accurate, confirm its gain, and deliver it in DIR/best."""
    chosen, folder = settings_for(source, settings), None if study is None else StudyFolder(study)
    if not folder and not only_check:
        raise InputError("A study needs a folder for its trials and its result. Give --study DIR.")
    output = Output(as_json, quiet)
    inheritance = inherit(chosen, folder, reset, output)
    if folder and not only_check:
        run_and_tell(inheritance.settings, folder, progress=output, inherited=inheritance.inherited)
    else:
        print_dry_run(inheritance.settings, folder, output, inheritance.inherited)
