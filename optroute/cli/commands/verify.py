from dataclasses import asdict
from typing import Any

import typer

from optroute.api.verify import verify_folder
from optroute.cli.arguments import AsJson, MovedModel, StudyPath
from optroute.cli.flags import with_settings
from optroute.cli.output import say
from optroute.cli.progress import StderrListener
from optroute.files import to_json
from optroute.settings import AccuracySettings, DeviceSettings, ModelSettings, TensorRTSettings
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.identity import change_text


@with_settings([DeviceSettings, ModelSettings, TensorRTSettings, AccuracySettings])
def command(study: StudyPath, settings: dict[str, Any], model: MovedModel = None, as_json: AsJson = False) -> None:
    """Check that the delivered file is intact, loads here, is accurate and is not slower. Exits with 1 if not."""
    result = verify_folder(
        StudyFolder(study), {**settings, "model": model}, Listener() if as_json else StderrListener()
    )
    if as_json:
        print(to_json({"passed": result.passed, **asdict(result)}, indent=2))
    else:
        for name, (then, now) in result.changes.items():
            say(f"Changed since tuning: {change_text(name, then, now)}", "yellow")
        for finding in result.findings:
            say(f"{'ok' if finding.passed else 'FAILED':8}{finding.check:10}{finding.message}")
        cure = "`optroute tune --from` tunes again"
        if result.findings[-1].check == "files":
            cure = f"`optroute finish` delivers again, and {cure}"
        say("Verified." if result.passed else f"Not verified. {cure}.", "bold")
    raise typer.Exit(0 if result.passed else 1)
