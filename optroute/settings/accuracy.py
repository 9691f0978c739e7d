"""The accuracy gate."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from optroute.accuracy.metrics import DEFAULT_METRIC, METRICS, metric_named
from optroute.errors import InputError
from optroute.settings.fields import Count, Section, Table, Whole, listed, located, option
from optroute.workload.samples.sources import NOT_STORED, InMemory


def _spelt(value: Any) -> Any:
    """`true` would pass for 1."""
    return str(value).lower() if isinstance(value, bool) else value


MetricName = Annotated[str, AfterValidator(metric_named)]
Amount = Annotated[float, BeforeValidator(_spelt), Field(ge=0, allow_inf_nan=False)]


class _Phrase(Table):
    """A table that is also written on one line, as `key=value,key=value`, so that it fits a flag."""

    @model_serializer
    def _as_text(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self if value is not None)


class ToleranceTable(_Phrase):
    metric: MetricName | None = None
    threshold: Amount | None = None
    atol: Amount | None = None
    rtol: Amount | None = None
    k: Count | None = None
    axis: Whole | None = None
    mask: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        """A bare number is the threshold, and a bare word the metric."""
        if isinstance(given, Mapping | cls):
            return given
        table = {}
        for part in filter(None, map(str.strip, re.split("[,:]", str(given)))):
            key, _, value = map(str.strip, part.rpartition("="))
            key = key or ("metric" if value[:1].isalpha() else "threshold")
            if key in table:
                raise InputError(f"{given!r} gives the {key} twice. Write it like cos,0.001 or top-k,k=5.")
            table[key] = value
        return table


class DetectionsTable(_Phrase):
    boxes: str = Field(description="An output of shape `[..., N, 4]`, with score and class as further columns if any.")
    scores: str | None = Field(None, description="An output with a score for each box. A score of 0 marks padding.")
    classes: str | None = Field(None, description="An output with a class for each box.")
    count: str | None = Field(None, description="The output that says how many boxes of each image are real.")
    centred: bool | None = Field(None, description="Whether a box is a centre and a size, and not two corners.")
    overlap: Annotated[Amount, Field(le=1)] | None = Field(None, description="The least IoU of partners. Default: 0.8.")
    score_gap: Amount | None = Field(None, description="The largest difference in score. Default: 0.05.")
    cutoff: Amount | None = Field(
        None,
        description="The model's own threshold, near which a box needs no partner. "
        "Otherwise the lowest score seen, at most 0.5, or 0.25 for a raw head.",
    )
    head: Literal["rows", "columns"] | None = Field(None, description="Whether a raw head has `rows` or `columns`.")
    threshold: Amount | None = Field(None, description="The share of boxes without a partner that fails. Default: 0.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        parts = (part.partition("=") for part in re.split(r",\s*(?=\w+\s*=)", given))
        return dict((key.strip(), value.strip()) if sign else ("boxes", key.strip()) for key, sign, value in parts)


def _by_output(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    parts = [str(text).partition("=") for text in listed(given)]
    if not all(name.strip() and rule.strip() for name, _, rule in parts):
        raise InputError(f"Cannot read {given!r}. Write it like OUTPUT=0.01 or OUTPUT=cos,0.001.")
    return {name.strip(): rule for name, _, rule in parts}


def _file_and_name(given: Any, info: ValidationInfo) -> str:
    """A function with a file of its own is named by that, so that later commands find it again."""
    if given == NOT_STORED:
        return given
    if callable(given):
        file = inspect.getsourcefile(given) if inspect.isfunction(given) else None
        if not file or not Path(file).is_file() or not given.__qualname__.isidentifier():
            return InMemory(given)
        given = f"{file}:{given.__name__}"
    file, _, name = str(given).rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"Cannot read {given!r}. Write it like checks.py:my_function.")
    return f"{located(file, info)}:{name}"


def _points(given: Any) -> float:
    """A bare 0.5 could be half a point or half of the score, so only a small number may go without its sign."""
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(%?)", str(given).strip())
    share = round(float(match[1]) / (100 if match[2] else 1), 12) if match else 0.0
    if not match or not 0 < share < (1 if match[2] else 0.1):
        raise InputError(f"Cannot read {given!r} as a drop above 0. Write its points with a per cent sign, like 0.5%.")
    return share


FunctionName = Annotated[str, PlainValidator(_file_and_name)]
Points = Annotated[float, BeforeValidator(_points), PlainSerializer(lambda share: f"{100 * share:.12g}%")]


class AccuracySettings(Section):
    table = "accuracy"
    title = "Accuracy"

    max_drop: Points | None = option(
        None, "How far the score over all samples may fall: top-1 accuracy with labels, or else agreement.", "0.5%"
    )
    score: FunctionName | None = option(
        None, "Your own score for --max-drop: f(outputs, labels) gives a number, and higher is better.", "FILE.py:NAME"
    )
    metric: MetricName | None = option(
        None, f"One of {', '.join(METRICS)}. Otherwise {DEFAULT_METRIC}, and exact for integers.", "NAME"
    )
    threshold: Amount | None = option(None, "The error at which a route fails. Otherwise the metric's own.", "0.03")
    atol: Amount | None = option(None, "The absolute tolerance of l0.", "1e-5")
    rtol: Amount | None = option(None, "The relative tolerance of l0.", "1e-5")
    top_k: Count | None = option(None, "How many of the highest values top-k compares.", "K")
    axis: Whole | None = option(None, "The axis of top-k or set, or of the classes for --max-drop.", "-1")
    tolerance: Annotated[dict[str, ToleranceTable], BeforeValidator(_by_output)] = option(
        {}, "An output's own metric or threshold. A * in its name matches any text.", "OUTPUT=cos,0.001"
    )
    detections: DetectionsTable | None = option(
        None, "Match these outputs as sets of detections.", "boxes=NAME,scores=NAME,classes=NAME"
    )
    accuracy_function: FunctionName | None = option(
        None, "Your own check: f(outputs, reference[, inputs]) gives an error, or True.", "FILE.py:NAME"
    )
    check_against: Literal["onnxruntime", "default", "nothing"] = option(
        "onnxruntime", "Without --references: onnxruntime, default (the default route's outputs) or nothing.", "WHAT"
    )
