"""Which rule judges which output, from the settings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optroute.accuracy.detections import Detections
from optroute.accuracy.functions import Function
from optroute.accuracy.gate import AccuracyGate, Rule, Tolerance
from optroute.accuracy.goal import SCORE, Goal
from optroute.accuracy.metrics import DEFAULT_METRIC, METRICS, is_floating
from optroute.accuracy.scores import TopClass, UserScore
from optroute.accuracy.user_function import UserFunction
from optroute.errors import InputError
from optroute.files import sha256
from optroute.settings import Settings, flag_of
from optroute.settings.accuracy import AccuracySettings, ToleranceTable
from optroute.text import suggestion
from optroute.workload.samples.sources import InMemory
from optroute.workload.shapes.resolve import matches
from optroute.workload.types import TensorSpec, Workload

DETECTIONS, FUNCTION = "(detections)", "(function)"


def prepare_gate(settings: Settings, workload: Workload) -> AccuracyGate | None:
    """None where the user has turned the check off."""
    if settings.references and settings.check_against != "onnxruntime":
        raise InputError(f"--references and --check-against {settings.check_against} contradict. Give one of them.")
    if settings.max_drop is None and (idle := [name for name in ("score", "labels") if getattr(settings, name)]):
        raise InputError(f"{flag_of(idle[0])} is for a goal. Say how far the score may fall, as in --max-drop 0.5%.")
    if settings.check_against != "nothing":
        rules = choose_rules(settings, workload.model.outputs)
        goal = {SCORE: _goal(settings, settings.max_drop, workload, rules)} if settings.max_drop else {}
        return AccuracyGate({**rules, **goal})
    if idle := [name for name in settings.given([AccuracySettings]) if name != "check_against"]:
        raise InputError(f"{flag_of(idle[0])} has no effect with --check-against nothing. Give one of them.")
    return None


def accuracy_section(settings: Settings, gate: AccuracyGate | None, source: str) -> dict[str, Any]:
    """The record's `accuracy`. `source` says where the references came from, unless the user gave them."""
    rules = {
        name: {**rule.describe(), "set_by_user": is_set_by_user(settings, name, rule)}
        for name, rule in (gate.rules if gate else {}).items()
    }
    return {
        "reference": "user" if settings.references else source,
        "set_by_user": any(rule["set_by_user"] for rule in rules.values()),
        "rules": rules,
    }


def choose_rules(settings: AccuracySettings, outputs: Sequence[TensorSpec]) -> dict[str, Rule]:
    """Every output is under at least one rule."""
    rules: dict[str, Rule] = {}
    if settings.detections:
        rules[DETECTIONS] = Detections(**{key: value for key, value in settings.detections if value is not None})
    names = [spec.name for spec in outputs]
    own = {name: table for name in names if (table := _own_tolerance(settings, name)) is not None}
    claimed = [*own, *(name for rule in rules.values() for name in rule.outputs)]
    idle = [pattern for pattern in settings.tolerance if not any(matches(name, pattern) for name in names)]
    if unknown := [name for name in (*idle, *claimed) if name not in names]:
        raise InputError(f"The model has no output {unknown[0]!r}. {suggestion(unknown[0], names)}")
    if settings.accuracy_function:
        rules[FUNCTION] = _function(settings, [name for name in names if name not in claimed])
    general = _general(settings)
    for spec in outputs:
        if spec.name in own or not (spec.name in claimed or FUNCTION in rules):
            rules[spec.name] = _tolerance(spec, general, own.get(spec.name, ToleranceTable()))
    if general.threshold is not None and not any(is_set_by_user(settings, name, rule) for name, rule in rules.items()):
        raise InputError(
            f"--threshold is for the metric {general.metric}, which judges no output of this model. "
            "Choose another with --metric, or give each threshold with --tolerance or --detections."
        )
    return rules


def is_set_by_user(settings: AccuracySettings, name: str, rule: Rule) -> bool:
    """Whether the rule's threshold is the user's."""
    own = settings.detections if name == DETECTIONS else _own_tolerance(settings, name)
    if name in (FUNCTION, SCORE) or (own and own.threshold is not None):
        return True
    return settings.threshold is not None and rule.describe()["metric"] == _general(settings).metric


def _own_tolerance(settings: AccuracySettings, output: str) -> ToleranceTable | None:
    """Its own name counts first, and then the longest pattern, so that the order of the flags has no bearing."""
    fitting = [pattern for pattern in sorted(settings.tolerance) if matches(output, pattern)]
    return settings.tolerance[max(fitting, key=lambda key: (key == output, len(key)))] if fitting else None


def _general(settings: AccuracySettings) -> ToleranceTable:
    """What the user asks of every output. With a function, the threshold is the function's."""
    if settings.accuracy_function:
        return ToleranceTable()
    general = ToleranceTable(
        metric=settings.metric,
        threshold=settings.threshold,
        atol=settings.atol,
        rtol=settings.rtol,
        k=settings.top_k,
        axis=settings.axis if settings.metric or settings.top_k or not settings.max_drop else None,
    )
    return general.model_copy(update={"metric": _metric_of(general) or DEFAULT_METRIC})


def _metric_of(table: ToleranceTable) -> str | None:
    implied = "l0" if (table.atol, table.rtol) != (None, None) else "top-k" if table.k else None
    return table.metric or implied


def _tolerance(spec: TensorSpec, general: ToleranceTable, own: ToleranceTable) -> Tolerance:
    usual = general.metric or DEFAULT_METRIC
    name = _metric_of(own) or (usual if is_floating(spec.dtype) or METRICS[usual].for_any_type else "exact")
    metric = METRICS[name]
    tables = (general, own) if name == usual else (own,)
    given = {key: value for table in tables for key, value in table if value is not None and key != "metric"}
    if (threshold := given.pop("threshold", metric.threshold)) is None:
        raise InputError(f"The metric {name} has the unit of output {spec.name!r}, so it needs a threshold. Give one.")
    if stray := [key for key in given if key not in dict(metric.options)]:
        homes = " or ".join(other for other in METRICS if stray[0] in dict(METRICS[other].options))
        raise InputError(f"{stray[0]} is for the metric {homes}, and output {spec.name!r} has {name}. Leave it out.")
    return Tolerance(spec.name, name, float(threshold), {**dict(metric.options), **given})


def _function(settings: AccuracySettings, outputs: list[str]) -> UserFunction:
    if stray := [name for name in ("metric", "atol", "rtol", "top_k", "axis") if getattr(settings, name) is not None]:
        raise InputError(f"Your accuracy function takes the place of {flag_of(stray[0])}. Use --tolerance for both.")
    return UserFunction(_named(settings, "accuracy_function"), outputs, settings.threshold)


def _named(settings: AccuracySettings, setting: str) -> Function:
    if isinstance(given := getattr(settings, setting), InMemory):
        return Function.in_memory(given.value)
    file, _, name = given.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file} with the {setting.replace('_', ' ')}. Check the path.")
    return Function(name, sha256(Path(file)), Path(file))


def _goal(settings: AccuracySettings, max_drop: float, workload: Workload, rules: dict[str, Rule]) -> Goal:
    """A rule that the user set for an output stays beside the goal, unless another output can be meant by it."""
    model, has_labels = workload.model, any(case.labels for case in workload.cases)
    names = [spec.name for spec in model.outputs]
    free = frozenset(name for name in names if name in rules and not _own_tolerance(settings, name))
    if len(free) == 1 and _general(settings) != _general(AccuracySettings()):
        free = frozenset()
    if settings.score:
        is_selected = bool(model.sized_by_data) or "TopK" in model.operators
        score = UserScore(_named(settings, "score"), has_labels, names, is_selected)
        return Goal(max_drop, score, free, model.sized_by_data)
    mask = next((spec.name for spec in model.inputs if spec.domain.kind == "mask"), None)
    return Goal(max_drop, TopClass(_classes(model.outputs), has_labels, settings.axis, mask), free)


def _classes(outputs: Sequence[TensorSpec]) -> str:
    floats = [spec.name for spec in outputs if is_floating(spec.dtype)]
    for found in (floats, [name for name in floats if re.search("logit|prob|score", name, re.IGNORECASE)]):
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"--max-drop cannot tell which output scores the classes, of {', '.join(spec.name for spec in outputs)}. "
        "Give a score that reads the right one, with --score FILE.py:NAME."
    )
