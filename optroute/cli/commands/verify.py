from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from optroute.api.verify import APPLICABLE, Verification, verify_folder
from optroute.cli.arguments import AsJson, MovedModel
from optroute.cli.flags import with_settings
from optroute.cli.output import say
from optroute.cli.progress import StderrListener
from optroute.cli.streams import print_json
from optroute.settings import AccuracySettings, DeviceSettings, ModelSettings, TensorRTSettings
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.study.storage.identity import change_text
from optroute.workers.tracker import tracked

_CURES = {
    "files": "Copy best/ again, or deliver it again from the study with `optroute finish DIR`.",
    "accuracy": "Do not ship it. If the model has changed, tune the new one with `optroute tune --from`.",
}
_GIVE_SAMPLES = "A model that was tuned on real samples may fail on synthetic ones. Give those with --inputs."
_TUNE_AGAIN = "To get a result for this machine, tune again here with `optroute tune --from`."


@with_settings([DeviceSettings, ModelSettings, TensorRTSettings, AccuracySettings], shown=APPLICABLE)
def command(
    study: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder, or a copy of its best/.")],
    settings: dict[str, Any],
    model: MovedModel = None,
    limit: Annotated[
        list[str] | None, typer.Option(metavar="p99<=5ms", help="Check this limit in place of the study's limits.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail if a check is skipped or proves nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check that the delivered file is intact, runs here, is accurate, keeps its limits and is not slower.

    DIR is a study's folder, or a copy of its best/. The exit status is 1 if a check fails.
    """
    given = {**settings, "model": model, "limit": limit or None}
    with StderrListener().shown() as shown, tracked(shown.step, doing="verifying the result"):
        result = verify_folder(StudyFolder(study), given, Listener() if as_json else shown)
    passed = result.passed and not (strict and result.skipped)
    if as_json:
        print_json({"passed": passed, **asdict(result)})
    else:
        _print(result, passed)
    raise typer.Exit(0 if passed else 1)


def _print(result: Verification, passed: bool) -> None:
    for name, (then, now) in result.changes.items():
        say(f"Changed since tuning: {change_text(name, then, now)}", "yellow")
    for finding in result.findings:
        say(f"{'ok' if finding.passed else 'FAILED':9}{finding.check:12}{finding.message}")
    for check, reason in result.skipped.items():
        say(f"{'skipped':9}{check:12}{reason}", "yellow")
    if failed := [finding.check for finding in result.findings if not finding.passed]:
        lacks_samples = failed[0] == "accuracy" and "samples" in result.skipped
        say(f"Not verified. {_GIVE_SAMPLES if lacks_samples else _CURES.get(failed[0], _TUNE_AGAIN)}", "bold")
    elif result.skipped:
        outcome = "Verified in part" if passed else "Not verified"
        say(f"{outcome}. These could not be checked: {', '.join(result.skipped)}.", "bold")
    else:
        say("Verified.", "bold")
