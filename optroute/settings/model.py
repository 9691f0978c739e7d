"""The model, its traffic and how it is timed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Number
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from optroute.backends import check_name
from optroute.errors import InputError
from optroute.measure.timing import Statistic, TimingOptions
from optroute.precisions import MIXABLE
from optroute.settings.fields import (
    Count,
    Counts,
    Duration,
    File,
    Files,
    Section,
    Words,
    flag_of,
    folder_of,
    listed,
    located,
    option,
)
from optroute.text import suggestion
from optroute.workload.samples.sources import NOT_STORED, InMemory, loader_file, loader_from, with_absolute_paths

if TYPE_CHECKING:
    from optroute.workload.assemble import Sources

_DEFAULTS = TimingOptions()
MAY_BE_IN_MEMORY = ("inputs", "labels", "score", "accuracy_function")


def not_stored(name: str) -> InputError:
    return InputError(
        f"The study was given a Python object as {name}, which cannot be stored. Give that again: with {name}= in "
        f"Python, or with {flag_of(name)}."
    )


def _shape_text(shapes: Any) -> Any:
    """Shapes as the command line takes them, from a list of sizes or a table by name too."""
    if isinstance(shapes, Mapping):
        return ",".join(f"'{name}':{_shape_text(shape)}" for name, shape in shapes.items())
    if isinstance(shapes, list | tuple | Integral):
        return "x".join(map(str, listed(shapes))) or "scalar"
    if isinstance(shapes, str) and not shapes.strip():
        raise InputError("The shape is empty. Write it like 8x128 or input_ids:8x128, or leave it out.")
    return shapes


def _one_or_several(shapes: Any) -> list[Any]:
    several = listed(shapes)
    return [shapes] if several and all(isinstance(size, Integral) for size in several) else several


def _sample_source(source: Any, info: ValidationInfo) -> Any:
    """A path, or `NAME:FILE,...`, with every path absolute."""
    if isinstance(source, Mapping) and _names_files(source):
        source = ",".join(f"'{name}':{file}" for name, file in source.items())
    return with_absolute_paths(source, lambda path: located(path, info))


def _names_files(source: Any) -> bool:
    """A number counts too, to be refused as a path."""
    parts = source.values() if isinstance(source, Mapping) else [source]
    return all(isinstance(part, str | os.PathLike | Number | None) for part in parts)


def _paths_or_data(given: Any) -> Any:
    is_data = callable(given) or isinstance(given, Iterable) or hasattr(given, "__getitem__")
    return listed(given) if not is_data or all(map(_names_files, listed(given))) else [InMemory(given)]


def _input_source(source: Any, info: ValidationInfo) -> str:
    if source == NOT_STORED:
        return source
    if (
        isinstance(source, str | os.PathLike)
        and "\0" not in (text := str(source).removesuffix("()"))
        and loader_file(text)
    ):
        return loader_from(folder_of(info), text)
    return _sample_source(source, info)


def _labels_source(source: Any, info: ValidationInfo) -> str:
    if isinstance(source, Iterable) and not isinstance(source, str):
        return InMemory(source)
    return source if source == NOT_STORED else str(located(source, info))


def _lower_precisions(words: list[str]) -> list[str]:
    """A part's own precision is always on offer, so naming FP32 adds nothing."""
    names = dict.fromkeys(name.strip() for word in words for name in word.lower().split("+"))
    if unknown := [name for name in names if name not in ("fp32", *MIXABLE)]:
        raise InputError(f"Cannot search the precision {unknown[0]!r}. {suggestion(unknown[0], MIXABLE)}")
    if list(names) == ["fp32"]:
        raise InputError(f"Name a precision below FP32: {', '.join(MIXABLE)}.")
    return [name for name in MIXABLE if name in names]


def _node_pins(pins: Any) -> Any:
    """A table, or texts of the form `PATTERN=PRECISION`. A pattern alone means FP32."""
    pairs: list[tuple[Any, Any]] = []
    for pin in listed(pins):
        if isinstance(pin, Mapping):
            pairs += pin.items()
        else:
            pairs.append(tuple(pin.rsplit("=", 1)) if "=" in str(pin) else (pin, "fp32"))
    return {pattern: str(precision).strip().lower() for pattern, precision in pairs}


ShapeText = Annotated[str, BeforeValidator(_shape_text), Field(max_length=100_000)]
SampleSources = Annotated[list[Annotated[str, BeforeValidator(_sample_source)]], BeforeValidator(listed)]


class ModelSettings(Section):
    table = "model"
    title = "Model"

    model: File | None = None
    backend: Annotated[str, AfterValidator(check_name)] | None = option(
        None, "tensorrt or onnxruntime. Otherwise TensorRT where it can run.", "NAME"
    )
    shapes: Annotated[list[ShapeText], BeforeValidator(_one_or_several)] = option(
        [],
        "A shape to serve. Repeat it for a mix, with weights as in 8x128@3. Otherwise the samples'.",
        "NAME:8x128,...",
    )
    min_shapes: ShapeText | None = option(
        None, "The smallest to accept. Otherwise the smallest served.", "NAME:1x8,..."
    )
    max_shapes: ShapeText | None = option(
        None, "The largest to accept. Otherwise the largest served.", "NAME:32x256,..."
    )
    inputs: Annotated[list[Annotated[str, PlainValidator(_input_source)]], BeforeValidator(_paths_or_data)] = option(
        [],
        "Samples: a function that yields them as FILE.py:NAME, .npz, .npy, Polygraphy's JSON, a folder, or raw files "
        "as NAME:FILE,...",
        "FILE",
    )
    labels: Annotated[str, PlainValidator(_labels_source)] | None = option(
        None, "One label for each row of the samples, in their order: .npy, .csv or text.", "FILE"
    )
    references: SampleSources = option([], "The right outputs for the samples. Otherwise ONNX Runtime's.", "FILE")
    variant: Files = option([], "An FP16 or quantised form of the model, to search as well.", "OTHER.onnx")
    mixed_precision: Annotated[Words, AfterValidator(_lower_precisions)] = option(
        [], "Search, for each part of the model, among its own precision and these: fp16, bf16, int8.", "fp16,int8"
    )
    pin_nodes: Annotated[dict[str, str], BeforeValidator(_node_pins)] = option(
        {}, "With --mixed-precision, hold the nodes whose names match at one precision.", "'*/head/*=fp32'"
    )
    batches: Counts = option(
        [],
        "Join the samples' rows into batches of these sizes, and time under load. The first is the default's.",
        "1,8,32",
    )
    streams: Counts = option(
        [], "Run so many batches side by side, and time under load. The first is the default's.", "1,2,4"
    )

    def sources(self) -> Sources:
        from optroute.workload.assemble import Sources  # ONNX takes half a second to import.

        for name in MAY_BE_IN_MEMORY:
            if any(each == NOT_STORED and not isinstance(each, InMemory) for each in listed(getattr(self, name, None))):
                raise not_stored(name)
        return Sources(**{field.name: getattr(self, field.name) for field in fields(Sources)})


class TimingSettings(Section):
    table = "timing"
    title = "Timing"

    statistic: Statistic = option(_DEFAULTS.statistic, "median, mean or p99 of the runs.", "NAME")
    copies: bool = option(_DEFAULTS.copies, "Time the copies to and from the GPU too.")
    cuda_graph: bool = option(_DEFAULTS.cuda_graph, "Launch the engine as a CUDA graph.")
    warm_up: Duration = option(_DEFAULTS.warm_up, "The least warm-up. It lasts until timings settle.", "50ms")
    duration: Duration = option(_DEFAULTS.duration, "The least measuring time for each shape.", "250ms")
    min_runs: Count = option(_DEFAULTS.min_runs, "The least number of timed runs for each shape.", "N")
