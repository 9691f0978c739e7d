"""The one command that is most likely to gain more, by what a study has measured."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from optroute.precisions import FP32, INT8
from optroute.record import Record
from optroute.text import counted
from optroute.units import format_duration

_WORTH_ANOTHER_LOOK = 1.03
"""A finalist whose interval reaches this may have a gain that the noise hid."""
_GAINS_FROM_FEWER_BITS = re.compile("MatMul|Gemm|Conv|Matrix product|Attention")


class Step(NamedTuple):
    reason: str
    command: str


def next_step(record: Record, folder: str = "DIR", model: str = "MODEL") -> Step | None:
    """None for a study of a Python function, which no command can run."""
    if record.backend == "function":
        return None
    for reason, (name, *flags) in _steps(record):
        where = [model, "--study", f"{folder}-next", "--from", folder] if name == "tune" else [folder]
        return Step(reason, shlex.join(["optroute", name, *where, *flags]))
    return None


def _steps(record: Record) -> Iterator[tuple[str, list[str]]]:
    """Gains that were seen and not proved go first, and then the changes that gained most on whole models."""
    confirmation, finalist, coverage = record.confirmation, record.confirmation.challenger, record.coverage
    gain = finalist.speedup if finalist and record.verdict == "no-gain" else None
    if (late := confirmation.unconfirmed_trial) is not None:
        yield f"Trial {late} took the lead too late to be confirmed.", ["finish"]
    if not confirmation.complete and record.study.trials > 1:
        yield "The time ran out before the confirmation ended.", ["finish"]
    if gain and gain.low <= 1 < gain.estimate and gain.high >= _WORTH_ANOTHER_LOOK:
        yield "The timings were too noisy to rule a gain out, so time again on an idle machine.", ["finish"]
    yield from _for_a_failed_default(record)
    if coverage and coverage.untried_routes:
        yield "Some of the likeliest routes have not been tried.", _twice_as_long(record)
    yield from _for_a_model(record)
    if coverage and coverage.untried_knobs:
        yield f"The search has not tried {counted(len(coverage.untried_knobs), 'knob')}.", _twice_as_long(record)
    if gain and gain.low > 1:
        yield "A small gain was proved. If it is of use to you, take it.", ["finish", "--min-gain", "0"]
    if record.winner:
        yield "Nothing that was measured points to a further gain, so check the result where it will run.", ["verify"]


def _for_a_failed_default(record: Record) -> Iterator[tuple[str, list[str]]]:
    settings, failure = record.settings or {}, record.default_failure
    is_all_half = settings.get("precision") and FP32 not in settings["precision"]
    if failure and failure.failure == "accuracy" and is_all_half and not settings.get("variant"):
        reason = "The default's precision is too low for this model, so lower only the parts that can take it."
        yield reason, ["tune", "--precision", FP32, "--mixed-precision", "fp16"]


def _for_a_model(record: Record) -> Iterator[tuple[str, list[str]]]:
    settings, workload, on_tensorrt = record.settings or {}, record.workload, record.backend == "tensorrt"
    if workload is None or record.winner is None or not record.winner.accuracy:
        return
    may_mix = not (settings.get("mixed_precision") or workload.variants)
    if on_tensorrt and may_mix and not settings.get("precision"):
        yield "Every engine was built in FP32.", ["tune", "--mixed-precision", "fp16"]
    has_range = workload.range.get("min") != workload.range.get("max")
    if on_tensorrt and has_range and not settings.get("profiles"):
        reason = f"The engine serves a range of shapes, and {workload.traffic[0].label} has no profile of its own."
        yield reason, ["tune", "--profiles", "2"]
    if may_mix and not workload.synthetic and (share := _share_of_products(record)) > 0.5:
        reason = f"Matrix products and convolutions take {share:.0%} of the time, and can run in INT8."
        yield reason, ["tune", "--mixed-precision", f"fp16,{INT8}" if on_tensorrt else INT8]
    if settings.get("mixed_precision") and (failed := record.study.failures.get("accuracy")):
        reason = f"Too large an error cost {counted(failed, 'route')}. If you can spare twice as much, allow it."
        if goal := settings.get("max_drop"):
            yield reason, ["tune", "--max-drop", f"{min(2 * float(goal.rstrip('%')), 99):g}%"]
        elif threshold := settings.get("threshold") or _the_one_threshold(record):
            yield reason, ["tune", "--threshold", f"{2 * threshold:g}"]


def _share_of_products(record: Record) -> float:
    layers = record.winner.profile.layers if record.winner and record.winner.profile else []
    in_products = sum(layer.milliseconds for layer in layers if _GAINS_FROM_FEWER_BITS.search(layer.kind))
    return in_products / (sum(layer.milliseconds for layer in layers) or 1)


def _the_one_threshold(record: Record) -> float | None:
    rules = record.accuracy.rules.values() if record.accuracy else ()
    thresholds = {rule["threshold"] for rule in rules if rule.get("threshold")}
    return next(iter(thresholds)) if len(thresholds) == 1 else None


def _twice_as_long(record: Record) -> list[str]:
    """Each bound that the user set is a total, and any of them may have ended the search."""
    study, flags = record.study, ["resume"]
    if study.budget_seconds:
        flags += ["--budget", format_duration(2 * max(study.budget_seconds, study.spent_seconds))]
    if trials := (record.settings or {}).get("trials"):
        flags += ["--trials", str(2 * trials)]
    return flags
