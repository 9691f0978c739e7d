from pathlib import Path
from typing import Annotated, Any

import typer

from optroute.api.tune import settings_for
from optroute.cli.flags import with_settings
from optroute.cli.running import print_dry_run, run_and_tell
from optroute.errors import InputError
from optroute.settings import SECTIONS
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
) -> None:
    """Search for the fastest accurate route, confirm it and deliver it."""
    chosen, folder = settings_for(source, settings), None if study is None else StudyFolder(study)
    if only_check:
        print_dry_run(chosen, folder)
    elif folder:
        run_and_tell(chosen, folder)
    else:
        raise InputError("A study needs a folder. Give --study DIR.")
