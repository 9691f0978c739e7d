from typing import Annotated, Any

import typer

from optroute.api.tune import stored_settings
from optroute.cli.arguments import MovedModel, StudyPath
from optroute.cli.flags import with_settings
from optroute.cli.running import run_and_tell
from optroute.settings import DeviceSettings, ModelSettings, TensorRTSettings
from optroute.study.storage.folder import StudyFolder


@with_settings([DeviceSettings, ModelSettings, TensorRTSettings])
def command(
    study: StudyPath,
    settings: dict[str, Any],
    pick: Annotated[
        int | None, typer.Option(metavar="TRIAL", help="Confirm this trial, such as one of the Pareto front.")
    ] = None,
    model: MovedModel = None,
) -> None:
    """Confirm and deliver a stopped study now, whatever is left of its budget."""
    folder = StudyFolder(study)
    run_and_tell(stored_settings(folder, {**settings, "model": model}), folder, search=False, pick=pick)
