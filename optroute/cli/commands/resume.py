from typing import Any

from optroute.api.tune import stored_settings
from optroute.cli.arguments import MovedModel, StudyPath
from optroute.cli.flags import with_settings
from optroute.cli.running import Output, Quiet, ResultAsJson, run_and_tell
from optroute.settings import SECTIONS
from optroute.study.storage.folder import StudyFolder


@with_settings(SECTIONS)
def command(
    study: StudyPath,
    settings: dict[str, Any],
    model: MovedModel = None,
    as_json: ResultAsJson = False,
    quiet: Quiet = False,
) -> None:
    """Go on with a stopped study. --budget and --trials include what it has used so far."""
    folder = StudyFolder(study)
    run_and_tell(stored_settings(folder, {**settings, "model": model}), folder, progress=Output(as_json, quiet))
