"""The model and its traffic."""

from __future__ import annotations

from typing import ClassVar, Literal

from optroute.api.settings.fields import Count, File, Files, Section, option


class ModelSettings(Section):
    table = "model"
    title = "Model"
    keys: ClassVar[dict[str, str]] = {"path": "model"}

    model: File | None = None
    backend: Literal["tensorrt", "onnxruntime"] | None = option(
        None, "tensorrt or onnxruntime. Otherwise TensorRT where it can run.", "NAME"
    )
    shapes: str | None = option(None, "The shapes to serve. Otherwise those of the samples.", "NAME:8x128,...")
    inputs: Files = option([], "A sample: an .npz file keyed by input name.", "FILE")
    references: Files = option([], "The right outputs for a sample. Otherwise ONNX Runtime's.", "FILE")
    profiles: Count | None = option(None, "Search the profile plan, with at most so many profiles.", "N")
