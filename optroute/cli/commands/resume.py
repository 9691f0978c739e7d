from typing import Any

from optroute.api.tune import stored_settings
from optroute.cli.arguments import MovedModel, StudyPath
from optroute.cli.flags import with_settings
from optroute.cli.running import run_and_tell
from optroute.settings import SECTIONS
from optroute.study.storage.folder import StudyFolder


@with_settings(SECTIONS)
def command(study: StudyPath, settings: dict[str, Any], model: MovedModel = None) -> None:
    """Go on with a stopped study. --budget and --trials are new totals."""
    folder = StudyFolder(study)
    run_and_tell(stored_settings(folder, {**settings, "model": model}), folder)
