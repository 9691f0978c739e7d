from collections import Counter
from itertools import islice, starmap
from typing import Any

from optroute.cli.arguments import AsJson, StudyPath
from optroute.cli.output import changes_text, say, table
from optroute.cli.streams import print_json
from optroute.cli.verdict import print_verdict
from optroute.errors import InputError
from optroute.objective import goal_figures
from optroute.record import RECORD, Context, Record
from optroute.report.wording import shortened
from optroute.samplers.importance import Importance
from optroute.study import ranking
from optroute.study.observations import importance_of
from optroute.study.storage.delivered import find_best
from optroute.study.storage.folder import StudyFolder, is_current
from optroute.study.storage.reader import SETTING_UP, StoredStudy, summary_before_the_store
from optroute.study.time_by_layer import TimeByLayer
from optroute.text import counted, failures_text
from optroute.units import format_duration

_LEADERS = 5
_CAUSES = 5
_KINDS, _LAYERS = 8, 5
_EFFECTS = 12
_QUICK_FIT = 100_000
"""Trials multiplied by knobs."""


def command(study: StudyPath, as_json: AsJson = False) -> None:
    """Print a study's progress, best trials and result. The study may still be running."""
    if find_best(folder := StudyFolder(study)) == folder.path:
        raise InputError(
            f"{folder.path} is a copy of a study's best/, which holds no trials. Give the study's own folder. "
            f"The result is in {folder.path / RECORD}, and `optroute verify` checks it."
        )
    if (step := folder.step()) and not folder.exists():
        if as_json:
            print_json(summary_before_the_store(step))
        else:
            _print_status(folder, SETTING_UP, step)
        return
    stored = StoredStudy(study)
    summary = stored.summary()
    importance = _importance(stored)
    if as_json:
        print_json({**summary, "importance": importance and importance.to_json(), **_gains_and_profiles(stored.record)})
        return
    budget = f" of {format_duration(summary['budget_seconds'])}" if summary["budget_seconds"] else ""
    _print_status(folder, summary["status"], stored.step)
    say(f"Backend {summary['backend']}, sampler {summary['sampler']}, {counted(summary['knobs'], 'knob')}.")
    say(
        f"{counted(summary['trials'], 'trial')}, {failures_text(summary['failures'])}, "
        f"spent {format_duration(stored.spent)}{budget}."
    )
    _print_leaders(stored)
    _print_importance(importance)
    causes = Counter((trial.failure, " ".join(trial.message.split())[:120]) for trial in stored.trials if trial.failure)
    if causes:
        table(
            ("Failure", "Trials", "Message"), ((kind, count, why) for (kind, why), count in causes.most_common(_CAUSES))
        )
    if stored.record:
        if not is_current(stored.record, stored.trials):
            say(
                f"The result below was delivered after {counted(stored.record.study.trials, 'trial')}, and leaves out "
                "the later ones. `optroute finish DIR` confirms and delivers from all of them."
            )
        if times := TimeByLayer.of(stored.record):
            _print_times(times)
        print_verdict(stored.record, stored.folder.path)
    elif summary["status"] == "stopped" and summary["backend"] != "function":
        say(
            "There is no result yet. Go on with `optroute resume DIR`, or deliver the best so far with "
            "`optroute finish DIR`."
        )


def _print_status(folder: StudyFolder, status: str, step: str | None) -> None:
    say(f"{folder.path}: {status}", "bold")
    if step:
        say(f"It is {step}.")


def _gains_and_profiles(record: Record | None) -> dict[str, Any]:
    times, graph = TimeByLayer.of(record), record.deploy.graph if record and record.deploy else None
    profiles = {name: profile.to_json() for name, profile in times.profiles.items()} if times else {}
    return {
        "gains": {group: gain.to_json() for group, gain in record.gains.items()} if record else {},
        "graph": graph and graph.to_json(),
        "profile": times and {"shape": times.shape, "default": None, "winner": None, **profiles},
    }


def _print_times(times: TimeByLayer) -> None:
    def cell(name: str, milliseconds: float) -> str:
        return f"{milliseconds:.4g} ms ({times.share(name, milliseconds)})"

    say(f"Where the time goes at {times.shape}. Under a profiler, layers can add up to more than the latency.")
    rows = ((kind, *starmap(cell, each.items())) for kind, each in times.by_kind(_KINDS).items())
    table(("Kind of layer", *map(str.capitalize, times.profiles)), rows)
    for name, profile in times.profiles.items():
        slowest = ((shortened(each.name, 70), each.kind, cell(name, each.milliseconds)) for each in profile.layers)
        table((f"The {name}'s slowest layers", "Kind", "Time"), islice(slowest, _LAYERS))


def _importance(stored: StoredStudy) -> Importance | None:
    """Which knobs mattered. None where the fit would keep the user waiting and no record holds its result."""
    record = stored.record
    if record and is_current(record, stored.trials) and record.importance:
        return Importance.from_json(record.importance)
    return importance_of(stored.trials) if len(stored.trials) * len(stored.header.space) <= _QUICK_FIT else None


def _print_importance(importance: Importance | None) -> None:
    if importance is None:
        say("Working out which knobs mattered takes a while for a study of this size. `optroute report` does it.")
        return
    shown = sorted(importance.effects, key=lambda effect: effect.gain < 1)[:_EFFECTS]
    if shown:
        rows = (
            (
                f"{effect.knob}={effect.value}",
                f"{effect.gain:.3f}×",
                f"{effect.low:.3f} to {effect.high:.3f}",
                effect.trials,
            )
            for effect in shown
        )
        say("The changes that mattered, as the search estimates them. Below 1× is a loss.")
        table(("Change", "Estimated gain", "95% interval", "Trials"), rows)
    if hidden := len(importance.effects) - len(shown):
        say(f"{counted(hidden, 'more effect')} did not fit here. `optroute show --json` lists them all.")
    if importance.causes:
        causes = ((cause.text, cause.failure, cause.trials, f"{cause.probability:.0%}") for cause in importance.causes)
        table(("Cause of failure", "Failure", "Trials", "Probability"), causes)


def _print_leaders(stored: StoredStudy) -> None:
    leaders = ranking.leaders(stored.trials, _LEADERS)
    if stored.default and not stored.default.failure and stored.default not in leaders:
        leaders.append(stored.default)
    gains = (ranking.gain(stored.default, trial) for trial in leaders)
    rows = [
        (
            trial.number,
            goal_figures(stored.header.objective, trial.values, trial.metrics),
            f"{gain:.3f}×" if gain else "",
            changes_text(trial.changes),
        )
        for trial, gain in zip(leaders, gains, strict=True)
    ]
    if rows:
        context, goals = Context(**stored.state.get("context", {})), stored.header.objective.goals
        heading = ", ".join(context.label(goal.name or "latency") for goal in goals) if context.method else "value"
        table(("Trial", heading[0].upper() + heading[1:], "Unconfirmed gain", "Changes"), rows)
