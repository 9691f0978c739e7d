from typing import Annotated, Any

import typer

from optroute.api.tune import stored_settings
from optroute.cli.arguments import MovedModel, StudyPath
from optroute.cli.flags import with_settings
from optroute.cli.running import Output, Quiet, ResultAsJson, run_and_tell
from optroute.settings import DeviceSettings, ModelSettings, TensorRTSettings
from optroute.study.storage.folder import StudyFolder


@with_settings([DeviceSettings, ModelSettings, TensorRTSettings])
def command(
    study: StudyPath,
    settings: dict[str, Any],
    pick: Annotated[
        int | None, typer.Option(metavar="TRIAL", help="Confirm this trial, such as one of the Pareto front.")
    ] = None,
    min_gain: Annotated[
        str | None, typer.Option(metavar="1%", help="The least gain worth leaving the default for.")
    ] = None,
    model: MovedModel = None,
    as_json: ResultAsJson = False,
    quiet: Quiet = False,
) -> None:
    """End a stopped study: search no further, confirm the best route so far, and deliver it."""
    folder = StudyFolder(study)
    stored = stored_settings(folder, {**settings, "model": model, "min_gain": min_gain})
    run_and_tell(stored, folder, search=False, pick=pick, progress=Output(as_json, quiet))
